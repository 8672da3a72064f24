#include "bench/link_bench.hpp"

#include <algorithm>

#include "base/byte_size.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/sha256.hpp"
#include "base/timing.hpp"
#include "host/secrets.hpp"
#include "transport/shared_memory.hpp"
#include "transport/tls_channel.hpp"

namespace cleave::bench {
namespace {

constexpr std::int64_t kSmallMessageBytes = 256;
constexpr std::int64_t kLargeMessageBytes = 8 * kMiB;

transport::LinkKey key_for(const transport::tcp::Address& address) {
  transport::LinkKey key;
  try {
    std::copy_n(hmac_sha256(host::cluster_token(address), "bench link").begin(), key.size(), key.begin());
  } catch (const Error&) {
    if (address.is_loopback()) throw;
    throw Error("{} is beyond loopback, so set CLEAVE_CLUSTER_TOKEN to one secret on both machines",
                address.ip());
  }
  return key;
}

/// Both ends send at once, and wait for the other's message, as in an all-gather.
class Swapper {
 public:
  explicit Swapper(std::shared_ptr<transport::Channel> channel) : channels_{std::move(channel)} {
    for (int slot = 0; slot < transport::Channel::kSlots; ++slot)
      std::ranges::fill(channels_.front()->outbox(slot), std::byte{1});
  }

  /// The mean time of a swap, in microseconds.
  double time(int swaps, std::int64_t bytes) {
    transport::Channel& channel = *channels_.front();
    send_microseconds_.clear();
    const Clock::time_point start = Clock::now();
    for (int swap = 0; swap < swaps; ++swap) {
      const Clock::time_point before = Clock::now();
      channel.publish(swap % transport::Channel::kSlots, bytes);
      send_microseconds_.push_back(microseconds_since(before));
      while (!channel.receive()) {
        if (channel.is_lost())
          throw Error("the link is lost; check the address, the firewall and CLEAVE_CLUSTER_TOKEN");
        waiter_.wait(channels_, -1, std::chrono::seconds(1));
      }
    }
    return microseconds_since(start) / swaps;
  }

  double send_microseconds() const { return median(send_microseconds_); }

 private:
  transport::Channels channels_;
  transport::ChannelWaiter waiter_;
  std::vector<double> send_microseconds_;  // of the latest swaps
};

}  // namespace

planning::Network measure_network(const LinkBenchOptions& options) {
  const transport::tcp::Address address = options.own_host
                                              ? transport::tcp::resolve(*options.own_host, 0)
                                              : transport::tcp::parse(options.peer_endpoint.value_or(""));
  const std::int64_t window_bytes = transport::window_bytes_for(kLargeMessageBytes);
  transport::TlsNetwork network;
  const auto channel = options.own_host ? network.accept(address.ip(), key_for(address), window_bytes)
                                        : network.connect(address.text(), key_for(address), window_bytes);
  if (options.own_host)
    log::info("on the other machine, run: cleave bench link --connect {}", channel->endpoint());

  Swapper swapper(channel);
  swapper.time(transport::Channel::kSlots, kLargeMessageBytes);  // the handshake, slow start and fresh memory
  const double large = swapper.time(4 * transport::Channel::kSlots, kLargeMessageBytes);
  const double small = swapper.time(100 * transport::Channel::kSlots, kSmallMessageBytes);
  return {kLargeMessageBytes / std::max(large - small, large / 2) * 1e6, 2 * small,
          swapper.send_microseconds()};
}

}  // namespace cleave::bench

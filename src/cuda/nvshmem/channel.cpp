#include "cuda/nvshmem/channel.hpp"

#include <algorithm>

#include <nvshmem_host.h>

#include "base/log.hpp"
#include "transport/private_channel.hpp"

namespace cleave::cuda {
namespace {

/// The host sees slots of its own, which only ever hold heads.
class NvshmemChannel final : public transport::PrivateChannel {
 public:
  NvshmemChannel(std::shared_ptr<SymmetricWindow> window, std::shared_ptr<Queue> queue, NvshmemRoute route)
      : transport::PrivateChannel(window->open(route.own_region)),
        window_(std::move(window)),
        queue_(std::move(queue)),
        route_(route) {}

  ~NvshmemChannel() override {
    try {
      window_->group().call("close a link", [&] {
        nvshmemx_quiet_on_stream(queue_->stream());
        nvshmemx_signal_op_on_stream(window_->signal(route_.peer_region, kSlots), 1, NVSHMEM_SIGNAL_SET,
                                     route_.peer, queue_->stream());
      });
    } catch (const std::exception& error) {
      log::warning("{}", error.what());
    }
    await_gpu();
  }

  std::string_view transport() const override { return "nvshmem"; }

  std::byte* device_address(std::byte* place) const override {
    return window_->region(route_.own_region) + (place - slots().memory().data());
  }

  void publish(int slot, std::int64_t bytes) override { publish_rows(slot, bytes, bytes); }

  void publish_rows(int slot, std::int64_t head_bytes, std::int64_t bytes) override {
    bytes = std::clamp<std::int64_t>(bytes, 0, window_->slot_bytes());
    const Signal arrival{++published_[slot], std::clamp<std::int64_t>(head_bytes, 0, bytes), bytes};
    std::byte* const message = device_address(outbox(slot).data());
    queue_->finish_if_full();
    queue_->copy_in(outbox(slot).first(arrival.head_bytes), message);

    std::uint64_t* const signal = window_->signal(route_.peer_region, slot);
    window_->group().call("send a message", [&] {
      if (bytes == 0)
        return nvshmemx_signal_op_on_stream(signal, arrival.word(), NVSHMEM_SIGNAL_SET, route_.peer,
                                            queue_->stream());
      nvshmemx_putmem_signal_on_stream(window_->inbox(route_.peer_region, slot), message, bytes, signal,
                                       arrival.word(), NVSHMEM_SIGNAL_SET, route_.peer, queue_->stream());
    });
  }

 private:
  std::shared_ptr<SymmetricWindow> window_;
  std::shared_ptr<Queue> queue_;
  NvshmemRoute route_;
  std::array<std::uint8_t, kSlots> published_{};
};

}  // namespace

std::shared_ptr<transport::Channel> open_nvshmem_channel(std::shared_ptr<SymmetricWindow> window,
                                                         std::shared_ptr<Queue> queue, NvshmemRoute route) {
  return std::make_shared<NvshmemChannel>(std::move(window), std::move(queue), route);
}

}  // namespace cleave::cuda

#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/spin.hpp"

namespace cleave::transport {

/// The secret that only the two ends of a link are told.
using LinkKey = std::array<std::uint8_t, 16>;

/// One end of a link between two ranks: kSlots fixed message buffers (slots) in each direction. It moves
/// bytes and knows nothing of experts. There is no flow control: its user decides when a slot may be written
/// again. No call blocks.
class Channel {
 public:
  static constexpr int kSlots = 4;

  struct Arrival {
    int slot = 0;
    std::span<std::byte> bytes;  // untrusted: validate before use
  };

  virtual ~Channel() = default;

  virtual std::string_view transport() const = 0;
  /// The address of a TLS link, or the devices that UCX chose. Empty for a link that uses no network.
  virtual std::string endpoint() const { return {}; }
  /// The region that holds the slots of both directions.
  virtual std::span<std::byte> memory() = 0;
  /// The slot's send buffer, aligned to a cache line. All slots have one size.
  virtual std::span<std::byte> outbox(int slot) = 0;
  /// Sends the first `bytes` of the outbox.
  virtual void publish(int slot, std::int64_t bytes) = 0;

  /// The address at which the rank's Device sees `place`, which is in a slot.
  virtual std::byte* device_address(std::byte* place) const { return place; }
  /// Publishes a message whose first `head_bytes` the CPU wrote, and whose rest the Device wrote. The peer
  /// must read it the same way.
  virtual void publish_rows(int slot, std::int64_t /*head_bytes*/, std::int64_t bytes) {
    publish(slot, bytes);
  }

  /// Returns each message that the peer has published, once.
  virtual std::optional<Arrival> receive() = 0;
  virtual bool has_arrival() const = 0;
  /// The peer is gone, as of the last wait.
  virtual bool is_lost() const = 0;

  /// Returns a descriptor that becomes readable at any later arrival, or when the peer goes.
  virtual int begin_wait() = 0;
  virtual void end_wait(bool readable) = 0;
};

using Channels = std::vector<std::shared_ptr<Channel>>;

/// A rank's spin-then-sleep wait on all its channels.
class ChannelWaiter {
 public:
  /// Waits until a channel has an arrival or loses its peer, `descriptor` is readable, or `timeout` is up.
  /// Returns whether `descriptor` is readable.
  bool wait(const Channels& channels, int descriptor, std::chrono::milliseconds timeout);

 private:
  BackoffSpinner spinner_;
};

}  // namespace cleave::transport

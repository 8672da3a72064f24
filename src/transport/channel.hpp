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

/// One end of a link between two ranks: kSlots fixed buffers in each direction. It moves bytes and knows
/// nothing of experts. Its user decides when a slot may be written again. No call blocks.
class Channel {
 public:
  static constexpr int kSlots = 4;

  struct Arrival {
    int slot = 0;
    std::span<std::byte> bytes;  // the peer's word: check it before use
  };

  virtual ~Channel() = default;

  virtual std::string_view transport() const = 0;
  /// Where the link meets the network, if it does: the address of a TLS link, or the device that UCX chose.
  virtual std::string endpoint() const { return {}; }
  /// The slots of both directions lie within it.
  virtual std::span<std::byte> memory() = 0;
  /// Aligned to a cache line. All slots have one size.
  virtual std::span<std::byte> outbox(int slot) = 0;
  virtual void publish(int slot, std::int64_t bytes) = 0;

  /// Where the rank's Device finds a place in a slot.
  virtual std::byte* device_address(std::byte* place) const { return place; }
  /// For a message whose head the host has written, and the rest the Device. The peer must read it likewise.
  virtual void publish_rows(int slot, std::int64_t /*head_bytes*/, std::int64_t bytes) {
    publish(slot, bytes);
  }

  /// Each published slot, once.
  virtual std::optional<Arrival> receive() = 0;
  virtual bool has_arrival() const = 0;
  /// The peer is gone, as of the last wait.
  virtual bool is_lost() const = 0;

  /// Returns a descriptor that becomes readable at any later arrival, or when the peer goes.
  virtual int begin_wait() = 0;
  virtual void end_wait(bool readable) = 0;
};

using Channels = std::vector<std::shared_ptr<Channel>>;

/// How one rank waits.
class NewsWaiter {
 public:
  /// Spins briefly and then sleeps, until a channel has news, `descriptor` is readable or `timeout` is up.
  /// Returns whether `descriptor` is readable.
  bool wait(const Channels& channels, int descriptor, std::chrono::milliseconds timeout);

 private:
  CourteousSpinner spinner_;
};

}  // namespace cleave::transport

#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "base/mapping.hpp"
#include "base/wakeup.hpp"
#include "transport/channel.hpp"

namespace cleave::transport {

/// The slots of a channel end that shares no memory with its peer. The transport's progress thread fills the
/// inboxes, and announces arrivals and the peer's loss to the rank's thread.
class PrivateSlots {
 public:
  explicit PrivateSlots(std::int64_t slot_bytes);

  /// The outboxes, and then the inboxes.
  std::span<std::byte> memory() const {
    return {memory_.get(), static_cast<std::size_t>(slot_bytes_ * 2 * Channel::kSlots)};
  }
  std::span<std::byte> outbox(int slot) const { return buffer(slot); }
  std::span<std::byte> inbox(int slot) const { return buffer(Channel::kSlots + slot); }
  bool is_lost() const { return lost_; }

  // For the progress thread.
  void announce_arrival(int slot, std::int64_t bytes);
  void announce_loss();
  /// Whether the rank is asleep waiting for an arrival, or has polled for one since the last call.
  bool take_interest() { return has_polled_.exchange(false) || sleeping_; }

  // For the rank's thread; see Channel.
  bool has_arrival() const;
  std::optional<Channel::Arrival> take_arrival();
  int begin_wait();
  void end_wait(bool readable);

 private:
  std::span<std::byte> buffer(int index) const;

  std::int64_t slot_bytes_;
  Mapping memory_;
  std::array<std::atomic<std::int64_t>, Channel::kSlots> arrived_bytes_{};
  std::atomic<unsigned> filled_slots_ = 0;  // a bit for each
  std::atomic<bool> sleeping_ = false;
  mutable std::atomic<bool> has_polled_ = false;
  std::atomic<bool> lost_ = false;
  Wakeup doorbell_;
  int next_slot_ = 0;
};

}  // namespace cleave::transport

#include "transport/private_slots.hpp"

#include <sys/mman.h>

namespace cleave::transport {

PrivateSlots::PrivateSlots(std::int64_t slot_bytes)
    : slot_bytes_(slot_bytes), memory_(map_private(slot_bytes * 2 * Channel::kSlots)) {
  // Most slots only ever hold a few rows, so huge pages would waste memory.
  ::madvise(memory_.get(), slot_bytes * 2 * Channel::kSlots, MADV_NOHUGEPAGE);
}

std::span<std::byte> PrivateSlots::buffer(int index) const {
  return {memory_.get() + index * slot_bytes_, static_cast<std::size_t>(slot_bytes_)};
}

// The rank sets `sleeping_` and then looks for arrivals; we do the reverse, so one of us sees the other.
void PrivateSlots::announce_arrival(int slot, std::int64_t bytes) {
  arrived_bytes_[slot] = bytes;
  filled_slots_ |= 1U << slot;
  if (sleeping_) doorbell_.signal();
}

void PrivateSlots::announce_loss() {
  lost_ = true;
  doorbell_.signal();
}

bool PrivateSlots::has_arrival() const {
  has_polled_.store(true, std::memory_order_relaxed);
  return filled_slots_ != 0;
}

// Round-robin, so that a busy slot cannot starve the others.
std::optional<Channel::Arrival> PrivateSlots::take_arrival() {
  if (!has_arrival()) return std::nullopt;
  for (int i = 0; i < Channel::kSlots; ++i) {
    const int slot = (next_slot_ + i) % Channel::kSlots;
    if ((filled_slots_ & 1U << slot) == 0) continue;
    filled_slots_ &= ~(1U << slot);
    next_slot_ = slot + 1;
    return Channel::Arrival{slot, inbox(slot).first(arrived_bytes_[slot])};
  }
  return std::nullopt;
}

int PrivateSlots::begin_wait() {
  sleeping_ = true;
  return doorbell_.descriptor();
}

void PrivateSlots::end_wait(bool readable) {
  sleeping_ = false;
  if (readable) doorbell_.clear();
}

}  // namespace cleave::transport

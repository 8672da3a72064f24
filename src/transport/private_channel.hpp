#pragma once

#include <memory>
#include <utility>

#include "transport/private_slots.hpp"

namespace cleave::transport {

/// The receiving half of a network Channel, over PrivateSlots. Each transport adds `publish`.
class PrivateChannel : public Channel {
 public:
  explicit PrivateChannel(std::shared_ptr<PrivateSlots> slots, std::string endpoint = {})
      : slots_(std::move(slots)), endpoint_(std::move(endpoint)) {}

  std::string endpoint() const final { return endpoint_; }
  std::span<std::byte> memory() final { return slots_->memory(); }
  std::span<std::byte> outbox(int slot) final { return slots_->outbox(slot); }
  std::optional<Arrival> receive() final { return slots_->take_arrival(); }
  bool has_arrival() const final { return slots_->has_arrival(); }
  bool is_lost() const final { return is_lost_; }
  int begin_wait() final { return slots_->begin_wait(); }

  void end_wait(bool readable) final {
    slots_->end_wait(readable);
    is_lost_ = slots_->is_lost();
  }

 protected:
  const PrivateSlots& slots() const { return *slots_; }

 private:
  std::shared_ptr<PrivateSlots> slots_;
  std::string endpoint_;
  bool is_lost_ = false;
};

}  // namespace cleave::transport

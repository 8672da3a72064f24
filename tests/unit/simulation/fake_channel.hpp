#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <stdexcept>
#include <vector>

#include "base/mapping.hpp"
#include "simulation/timeline.hpp"
#include "transport/channel.hpp"

namespace cleave::simulation {

/// Copies each message and delays it on its own, so slots overtake each other. The two ends take turns at a
/// slot, and outside an end's turn its buffers hold poison: a read shows in the output, and a write throws.
class FakeChannel final : public Channel {
 public:
  /// `slot_bytes` is a whole number of cache lines.
  FakeChannel(Timeline& timeline, std::int64_t slot_bytes, int latency, Timeline::Event on_arrival)
      : timeline_(timeline),
        slot_bytes_(slot_bytes),
        latency_(latency),
        on_arrival_(std::move(on_arrival)),
        memory_(map_private(slot_bytes * 2 * kSlots)) {
    poison({memory_.get(), slot_bytes_ * 2 * kSlots});
  }

  static void connect(FakeChannel& asker, FakeChannel& answerer, int askers_slots) {
    asker.peer_ = &answerer;
    answerer.peer_ = &asker;
    for (int slot = 0; slot < kSlots; ++slot)
      (slot < askers_slots ? asker : answerer).has_turn_.at(slot) = true;
  }

  std::string_view transport() const override { return "fake"; }
  std::span<std::byte> outbox(int slot) override { return buffer(slot); }
  bool has_arrival() const override { return !arrivals_.empty(); }
  bool is_lost() const override { return false; }
  int begin_wait() override { throw Error("a rank waited by itself"); }
  void end_wait(bool /*readable*/) override { throw Error("a rank waited by itself"); }

  void publish(int slot, std::int64_t bytes) override {
    if (!std::exchange(has_turn_.at(slot), false)) throw Error("slot {} was published out of turn", slot);
    if (bytes > std::ssize(outbox(slot))) throw Error("{} bytes overflow slot {}", bytes, slot);
    std::vector message(outbox(slot).begin(), outbox(slot).begin() + bytes);
    timeline_.soon(latency_, [this, slot, message = std::move(message)] { peer_->deliver(slot, message); });
    poison(outbox(slot));
    poison(inbox(slot));
  }

  std::optional<Arrival> receive() override {
    if (arrivals_.empty()) return std::nullopt;
    const Arrival arrival = arrivals_.front();
    arrivals_.pop_front();
    if (!is_poison(outbox(arrival.slot))) {
      // No Error, which the exchange would take for the peer's fault.
      throw std::logic_error("a slot was written out of turn");
    }
    has_turn_[arrival.slot] = true;
    return arrival;
  }

 private:
  static constexpr std::byte kPoison{0xFF};  // a NaN in every floating-point type, and -1 as an index

  static void poison(std::span<std::byte> bytes) {
    std::memset(bytes.data(), static_cast<int>(kPoison), bytes.size());
  }
  static bool is_poison(std::span<const std::byte> bytes) {
    return bytes.front() == kPoison && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
  }

  std::span<std::byte> buffer(int index) const { return {memory_.get() + index * slot_bytes_, slot_bytes_}; }
  std::span<std::byte> inbox(int slot) const { return buffer(kSlots + slot); }

  void deliver(int slot, std::span<const std::byte> message) {
    std::ranges::copy(message, inbox(slot).begin());
    arrivals_.push_back({slot, inbox(slot).first(message.size())});
    on_arrival_();
  }

  Timeline& timeline_;
  std::size_t slot_bytes_;
  int latency_;
  Timeline::Event on_arrival_;
  Mapping memory_;
  FakeChannel* peer_ = nullptr;
  std::array<bool, kSlots> has_turn_{};
  std::deque<Arrival> arrivals_;
};

}  // namespace cleave::simulation

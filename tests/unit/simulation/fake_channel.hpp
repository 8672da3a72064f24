#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <memory>
#include <stdexcept>
#include <vector>

#include "base/mapping.hpp"
#include "simulation/timeline.hpp"
#include "transport/channel.hpp"

namespace cleave::simulation {

/// Copies each message and delays it on its own, so slots overtake each other. The two ends take turns at a
/// slot, and outside an end's turn its buffers hold poison: a read shows in the output, and a write throws.
class FakeChannel final : public transport::Channel {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    virtual void wake() = 0;
    /// Carries out `effect`, now or later.
    virtual void act(Timeline::Event effect) = 0;
    virtual void before_publishing(FakeChannel& channel, std::vector<std::byte>& message) = 0;
    virtual void before_receiving(FakeChannel& channel, std::span<const std::byte> message) = 0;
  };

  /// `slot_bytes` is a whole number of cache lines.
  FakeChannel(Timeline& timeline, std::int64_t slot_bytes, int latency)
      : timeline_(timeline),
        slot_bytes_(slot_bytes),
        latency_(latency),
        memory_(map_private(slot_bytes * 2 * kSlots)) {
    poison({memory_.get(), slot_bytes_ * 2 * kSlots});
  }

  ~FakeChannel() override {
    if (is_cut_) return;
    timeline_.soon(latency_, [peer = peer_] {
      if (const auto end = peer.lock()) end->lose_peer();
    });
  }

  /// The end that asks, and the one that answers.
  static std::pair<std::shared_ptr<FakeChannel>, std::shared_ptr<FakeChannel>> make_pair(
      Timeline& timeline, std::int64_t slot_bytes, int latency, int askers_slots) {
    const auto asker = std::make_shared<FakeChannel>(timeline, slot_bytes, latency);
    const auto answerer = std::make_shared<FakeChannel>(timeline, slot_bytes, latency);
    asker->peer_ = answerer;
    answerer->peer_ = asker;
    for (int slot = 0; slot < kSlots; ++slot)
      (slot < askers_slots ? asker : answerer)->has_turn_.at(slot) = true;
    return {asker, answerer};
  }

  void claim(Owner& owner) { owner_ = &owner; }
  /// From now on nothing gets through, not even the news that an end has gone.
  void cut() {
    is_cut_ = true;
    if (const auto peer = peer_.lock()) peer->is_cut_ = true;
  }
  bool has_deadly_peer() const {
    const auto peer = peer_.lock();
    return peer && peer->is_deadly;
  }

  bool joins_shards = false;
  bool is_deadly = false;  // to whoever takes its rows

  std::string_view transport() const override { return "fake"; }
  std::string endpoint() const override { return "somewhere"; }
  std::span<std::byte> memory() override { return {}; }  // only a GPU asks
  std::span<std::byte> outbox(int slot) override { return buffer(slot); }
  bool has_arrival() const override { return !arrivals_.empty(); }
  bool is_lost() const override { return is_lost_; }
  int begin_wait() override { throw Error("a rank waited by itself"); }
  void end_wait(bool /*readable*/) override { throw Error("a rank waited by itself"); }

  void publish(int slot, std::int64_t bytes) override {
    if (!std::exchange(has_turn_.at(slot), false)) throw std::logic_error("a slot was published out of turn");
    if (bytes > std::ssize(outbox(slot))) throw std::logic_error("a message overflows its slot");
    std::vector message(outbox(slot).begin(), outbox(slot).begin() + bytes);
    owner_->before_publishing(*this, message);
    const auto deliver = [peer = peer_, slot, message = std::move(message)] {
      if (const auto end = peer.lock()) end->deliver(slot, message);
    };
    owner_->act([&timeline = timeline_, latency = latency_, deliver] { timeline.soon(latency, deliver); });
    poison(outbox(slot));
    poison(inbox(slot));
  }

  std::optional<Arrival> receive() override {
    if (arrivals_.empty()) return std::nullopt;
    const Arrival arrival = arrivals_.front();
    arrivals_.pop_front();
    owner_->before_receiving(*this, arrival.bytes);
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
    if (is_cut_) return;
    std::ranges::copy(message, inbox(slot).begin());
    arrivals_.push_back({slot, inbox(slot).first(message.size())});
    if (owner_ != nullptr) owner_->wake();
  }

  void lose_peer() {
    is_lost_ = true;
    if (owner_ != nullptr) owner_->wake();
  }

  Timeline& timeline_;
  std::size_t slot_bytes_;
  int latency_;
  Mapping memory_;
  Owner* owner_ = nullptr;
  std::weak_ptr<FakeChannel> peer_;
  bool is_cut_ = false;
  bool is_lost_ = false;
  std::array<bool, kSlots> has_turn_{};
  std::deque<Arrival> arrivals_;
};

}  // namespace cleave::simulation

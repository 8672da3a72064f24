#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "cuda/nvshmem/group.hpp"
#include "cuda/nvshmem/signal.hpp"
#include "cuda/queue.hpp"
#include "transport/private_slots.hpp"

namespace cleave::cuda {

/// GPU memory with the same layout on every member: signals, and then a region for each peer, which is laid
/// out as PrivateSlots are. A thread watches the signals, and copies the head of each message to the host.
class SymmetricWindow {
 public:
  /// One for each slot, and then one that the peer sets when it closes the link.
  static constexpr int kSignals = transport::Channel::kSlots + 1;

  /// All members make it together, and give it up together.
  SymmetricWindow(std::shared_ptr<NvshmemGroup> group, int gpu, int regions, std::int64_t slot_bytes);
  ~SymmetricWindow();

  NvshmemGroup& group() const { return *group_; }
  std::int64_t slot_bytes() const { return slot_bytes_; }
  std::uint64_t* signal(int region, int index) const {
    return reinterpret_cast<std::uint64_t*>(memory_) + std::int64_t{region} * kSignals + index;
  }
  std::byte* region(int index) const {
    return memory_ + signal_bytes() + slot_bytes_ * 2 * transport::Channel::kSlots * index;
  }
  std::byte* inbox(int index, int slot) const {
    return region(index) + (transport::Channel::kSlots + slot) * slot_bytes_;
  }

  /// Where the heads and arrivals of a region will be left. Each can be opened once.
  std::shared_ptr<transport::PrivateSlots> open(int region);

 private:
  class Reader;
  using Words = std::array<std::uint64_t, kSignals>;

  struct Watched {
    std::shared_ptr<transport::PrivateSlots> slots;
    Words seen{};
  };

  std::int64_t signal_bytes() const { return round_up<std::int64_t>(regions_ * sizeof(Words), kAlignment); }
  void watch(const std::stop_token& stop, int gpu);
  bool is_awaited();
  /// Returns whether any signal had changed.
  bool poll(Reader& reader, std::span<Words> signals);
  void fetch_head(Reader& reader, int region, int slot, Signal claimed, transport::PrivateSlots& slots) const;

  std::shared_ptr<NvshmemGroup> group_;
  int regions_;
  std::int64_t slot_bytes_;
  std::byte* memory_ = nullptr;
  std::mutex mutex_;
  std::map<int, Watched> watched_;  // by region
  std::jthread watcher_;
};

}  // namespace cleave::cuda

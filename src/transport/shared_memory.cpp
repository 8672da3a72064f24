#include "transport/shared_memory.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>

#include <fcntl.h>
#include <sys/mman.h>

#include "base/arithmetic.hpp"
#include "base/byte_size.hpp"
#include "transport/socket_pair.hpp"

namespace cleave::transport {
namespace {

constexpr int kSlots = Channel::kSlots;

/// What one side writes and the other reads. All zeros is the starting state.
struct alignas(kCacheLineBytes) Signals {
  std::array<std::atomic<std::uint32_t>, kSlots> published;  // a count for each slot
  std::array<std::atomic<std::int64_t>, kSlots> bytes;
  std::atomic<bool> sleeping;
};
static_assert(std::atomic<std::int64_t>::is_always_lock_free, "a lock would not work across processes");

// A window is both sides' signals, then side 0's slots, then side 1's.
constexpr std::int64_t kSignalBytes = 2 * sizeof(Signals);

class SharedMemoryChannel final : public Channel {
 public:
  SharedMemoryChannel(WindowEnd end, Mapping memory, std::int64_t window_bytes)
      : memory_(std::move(memory)),
        doorbell_(std::move(end.doorbell)),
        side_(end.side),
        slot_bytes_(slot_bytes_in(window_bytes)) {}

  std::string_view transport() const override { return "shm"; }
  std::span<std::byte> memory() override {
    return {memory_.get(), static_cast<std::size_t>(window_bytes_for(slot_bytes_))};
  }
  std::span<std::byte> outbox(int slot) override { return slot_of(side_, slot); }
  bool has_arrival() const override { return arrived_slot().has_value(); }
  bool is_lost() const override { return lost_; }

  // The peer sets `sleeping` and then looks for arrivals; we publish and then look at `sleeping`. Both are
  // sequentially consistent, so at least one of us sees the other.
  void publish(int slot, std::int64_t bytes) override {
    signals_of(side_).bytes[slot].store(bytes, std::memory_order_relaxed);
    ++signals_of(side_).published[slot];
    if (signals_of(peer()).sleeping) ::send(doorbell_.number(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  std::optional<Arrival> receive() override {
    const std::optional<int> slot = arrived_slot();
    if (!slot) return std::nullopt;
    received_[*slot] = signals_of(peer()).published[*slot];
    next_slot_ = *slot + 1;
    const std::int64_t bytes = std::clamp<std::int64_t>(signals_of(peer()).bytes[*slot], 0, slot_bytes_);
    return Arrival{*slot, slot_of(peer(), *slot).first(bytes)};
  }

  int begin_wait() override {
    signals_of(side_).sleeping = true;
    return doorbell_.number();
  }

  void end_wait(bool readable) override {
    signals_of(side_).sleeping = false;
    if (!readable) return;
    std::array<char, 64> rings{};
    const ssize_t count = ::recv(doorbell_.number(), rings.data(), rings.size(), MSG_DONTWAIT);
    lost_ = count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
  }

 private:
  int peer() const { return 1 - side_; }
  Signals& signals_of(int side) const { return reinterpret_cast<Signals*>(memory_.get())[side]; }

  std::span<std::byte> slot_of(int side, int slot) const {
    return {memory_.get() + kSignalBytes + (side * kSlots + slot) * slot_bytes_,
            static_cast<std::size_t>(slot_bytes_)};
  }

  /// Round-robin, so that a busy slot cannot starve the others.
  std::optional<int> arrived_slot() const {
    for (int i = 0; i < kSlots; ++i) {
      const int slot = (next_slot_ + i) % kSlots;
      if (signals_of(peer()).published[slot] != received_[slot]) return slot;
    }
    return std::nullopt;
  }

  Mapping memory_;
  FileDescriptor doorbell_;
  int side_;
  std::int64_t slot_bytes_;
  std::array<std::uint32_t, kSlots> received_{};
  int next_slot_ = 0;
  bool lost_ = false;
};

}  // namespace

std::int64_t slot_bytes_in(std::int64_t window_bytes) {
  return std::max<std::int64_t>(window_bytes - kSignalBytes, 0) / 2 / kSlots / kCacheLineBytes *
         kCacheLineBytes;
}

std::int64_t window_bytes_for(std::int64_t slot_bytes) {
  return kSignalBytes + round_up(slot_bytes, kCacheLineBytes) * 2 * kSlots;
}

std::pair<WindowEnd, WindowEnd> make_window(std::int64_t window_bytes) {
  FileDescriptor memory(::memfd_create("cleave-window", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const bool sized = memory.is_open() && ::ftruncate(memory.number(), window_bytes) == 0 &&
                     ::fcntl(memory.number(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0;
  FileDescriptor duplicate(sized ? ::fcntl(memory.number(), F_DUPFD_CLOEXEC, 0) : -1);
  if (!duplicate.is_open()) {
    const std::string cause = errno_text();
    throw Error("cannot make {} of shared memory for --window-size: {}", format_byte_size(window_bytes),
                cause);
  }
  auto [first_doorbell, second_doorbell] = make_socket_pair();
  return {WindowEnd{std::move(memory), std::move(first_doorbell), 0},
          WindowEnd{std::move(duplicate), std::move(second_doorbell), 1}};
}

bool is_window_of(const WindowEnd& end, std::int64_t window_bytes) {
  const int seals = ::fcntl(end.memory.number(), F_GET_SEALS);
  return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 &&
         ::lseek(end.memory.number(), 0, SEEK_END) == window_bytes;
}

std::unique_ptr<Channel> open_window(WindowEnd end, Mapping memory) {
  const std::int64_t window_bytes = ::lseek(end.memory.number(), 0, SEEK_END);
  expect(slot_bytes_in(window_bytes) > 0, "a window with room for its slots");
  if (!memory) memory = map_shared(window_bytes, end.memory.number());
  return std::make_unique<SharedMemoryChannel>(std::move(end), std::move(memory), window_bytes);
}

}  // namespace cleave::transport

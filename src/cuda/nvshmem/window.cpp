#include "cuda/nvshmem/window.hpp"

#include <algorithm>

#include <nvshmem_host.h>

#include "base/log.hpp"
#include "base/timing.hpp"

namespace cleave::cuda {
namespace {

using namespace std::chrono_literals;

/// Each poll takes the driver's locks, which a rank needs while it launches kernels.
constexpr Clock::duration kGapWhileRankWorks = 1ms;

/// The layers of a step follow closely, so it sleeps only after a while, and then for a small part of that.
void pause_after(Clock::duration quiet) {
  if (quiet < 2ms) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min<Clock::duration>(quiet / 64, 2ms));
}

}  // namespace

/// Copies to the host through pinned memory, as CUDA would stage a pageable target itself, and may wait for
/// other CUDA streams to do so. Pinning the slots instead would commit a whole window of RAM for a few heads.
class SymmetricWindow::Reader {
 public:
  explicit Reader(int gpu) : queue_(gpu) {}

  void read(const std::byte* from, std::span<std::byte> to) {
    for (std::size_t done = 0; done < to.size(); done += kPieceBytes) {
      const std::size_t bytes = std::min(to.size() - done, kPieceBytes);
      check(cudaMemcpyAsync(pinned_.get(), from + done, bytes, cudaMemcpyDeviceToHost, queue_.stream()),
            "read the window");
      queue_.wait();
      std::copy_n(pinned_.get(), bytes, &to[done]);
    }
  }

 private:
  static constexpr std::size_t kPieceBytes = 256 << 10;

  Queue queue_;
  Buffer pinned_ = allocate_pinned(kPieceBytes);
};

SymmetricWindow::SymmetricWindow(std::shared_ptr<NvshmemGroup> group, int gpu, int regions,
                                 std::int64_t slot_bytes)
    : group_(std::move(group)), regions_(regions), slot_bytes_(slot_bytes) {
  expect(slot_bytes < 1 << Signal::kSizeBits, "slots whose size fits a signal");
  const std::int64_t bytes = signal_bytes() + slot_bytes * 2 * transport::Channel::kSlots * regions;
  // Its heap grows by the size of one element.
  group_->call("make the windows", [&] { memory_ = static_cast<std::byte*>(nvshmem_calloc(1, bytes)); });
  if (memory_ == nullptr) {
    throw Error("NVSHMEM has no room for windows of {}; lower --window-size", format_byte_size(bytes));
  }
  watcher_ = std::jthread([this, gpu](const std::stop_token& stop) { watch(stop, gpu); });
}

SymmetricWindow::~SymmetricWindow() {
  watcher_.request_stop();
  watcher_.join();
  await_gpu();
  group_->call("free the windows", [&] { nvshmem_free(memory_); });
}

std::shared_ptr<transport::PrivateSlots> SymmetricWindow::open(int region) {
  const std::lock_guard lock(mutex_);
  if (region < 0 || region >= regions_ || watched_.contains(region))
    throw Error("NVSHMEM has no such link to open");
  return watched_[region].slots = std::make_shared<transport::PrivateSlots>(slot_bytes_);
}

void SymmetricWindow::watch(const std::stop_token& stop, int gpu) {
  try {
    Reader reader(gpu);
    std::vector<Words> signals(regions_);
    Clock::time_point last_poll;
    for (Clock::time_point last_change = Clock::now(); !stop.stop_requested();
         pause_after(Clock::now() - last_change)) {
      if (!is_awaited() && Clock::now() - last_poll < kGapWhileRankWorks) continue;
      if (poll(reader, signals)) last_change = Clock::now();
      last_poll = Clock::now();
    }
  } catch (const Error& error) {
    log::warning("{}", error.what());
    const std::lock_guard lock(mutex_);
    for (const auto& [region, watched] : watched_) watched.slots->announce_loss();
  }
}

bool SymmetricWindow::is_awaited() {
  const std::lock_guard lock(mutex_);
  bool is_any = false;
  for (auto& [region, watched] : watched_) is_any |= watched.slots->take_interest();
  return is_any;
}

bool SymmetricWindow::poll(Reader& reader, std::span<Words> signals) {
  reader.read(memory_, std::as_writable_bytes(signals));
  const std::lock_guard lock(mutex_);
  bool has_changed = false;
  for (auto& [region, watched] : watched_) {
    if (watched.slots->is_lost()) continue;
    const Words& words = signals[region];
    has_changed |= words != watched.seen;
    for (int slot = 0; slot < transport::Channel::kSlots; ++slot) {
      if (words[slot] != watched.seen[slot])
        fetch_head(reader, region, slot, Signal::of(words[slot]), *watched.slots);
    }
    // The poll that first finds the link closed may have missed the message before it.
    if (watched.seen.back() != 0) watched.slots->announce_loss();
    watched.seen = words;
  }
  return has_changed;
}

// A signal follows its message, and CUDA orders all that the host queues from now on after both, even if a
// network card wrote them.
void SymmetricWindow::fetch_head(Reader& reader, int region, int slot, Signal claimed,
                                 transport::PrivateSlots& slots) const {
  const std::int64_t bytes = std::min(claimed.bytes, slot_bytes_);
  reader.read(inbox(region, slot), slots.inbox(slot).first(std::min(claimed.head_bytes, bytes)));
  slots.announce_arrival(slot, bytes);
}

}  // namespace cleave::cuda

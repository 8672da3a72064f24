#include "cuda/queue.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/log.hpp"
#include "base/timing.hpp"

namespace cleave::cuda {

Queue::Queue(int gpu, bool uses_graphs, std::chrono::milliseconds hang_timeout)
    : gpu_(gpu), uses_graphs_(uses_graphs), hang_timeout_(hang_timeout), stream_(nullptr, cudaStreamDestroy) {
  check(cudaSetDevice(gpu), fmt::format("use GPU {}", gpu));
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  stream_.reset(stream);
  check(load_kernels(can_overlap_), "load its kernels");
}

Queue::~Queue() { free_released(); }

cudaStream_t Queue::stream() {
  submit();
  ++operations_;
  is_busy_ = true;
  return stream_.get();
}

void Queue::move_rows(Tensor from, Tensor to, bool uses_hadamard) {
  if (from.rows > 0) run(MoveRows{from.rows, from.cols, to.cols, uses_hadamard, nullptr, from, to});
}

void Queue::move_rows(std::span<const Move> moves, int cols, bool uses_hadamard) {
  if (!moves.empty()) run(MoveRows{static_cast<int>(moves.size()), cols, cols, uses_hadamard, send(moves)});
}

void Queue::submit() {
  if (const int first = std::exchange(fetched_list_bytes_, sent_list_bytes_); first < sent_list_bytes_) {
    batch_.emplace(batch_.begin(), FetchLists{gpu_address_of(pinned_lists_.get()) + first,
                                              lists_.get() + first, sent_list_bytes_ - first});
  }
  Batch batch;
  batch.swap(batch_);
  if (!batch.empty() && !is_dry_run_) {
    is_busy_ = true;
    const auto enqueue = [&] { start(batch); };
    if (!uses_graphs_ || !graphs_.replay(batch, stream_.get(), enqueue)) enqueue();
  }
  batch.clear();
  batch.swap(batch_);  // for its capacity
  free_released();
}

// The first kernel waits for all before it, which may have written the weights that later ones read early.
void Queue::start(const Batch& batch) {
  LaunchSite site{stream_.get()};
  for (const Launch& launch : batch) check(start_kernels(launch, site, can_overlap_), "start a kernel");
}

void Queue::dry_run(const std::function<void()>& work) {
  finish();
  is_dry_run_ = true;
  work();
  finish();
  is_dry_run_ = false;
}

Buffer Queue::allocate(std::int64_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = nullptr;
  check_allocation(cudaMallocAsync(&memory, bytes, stream_.get()), bytes);
  return {static_cast<std::byte*>(memory), [queue = shared_from_this()](std::byte* released) {
            queue->released_.push_back(released);
            if (queue->batch_.empty()) queue->free_released();
          }};
}

// A destructor has nobody to tell of a failure, which the next call meets again.
void Queue::free_released() {
  for (void* memory : std::exchange(released_, {})) static_cast<void>(cudaFreeAsync(memory, stream_.get()));
}

std::span<std::byte> Queue::stage(std::int64_t bytes) {
  staged_bytes_ += bytes;
  return {in_use_.emplace_back(pinned_.take(bytes)).get(), static_cast<std::size_t>(bytes)};
}

void Queue::copy_staged(std::span<const std::byte> staged, std::byte* target) {
  if (staged.empty()) return;
  check(cudaMemcpyAsync(target, staged.data(), staged.size(), cudaMemcpyHostToDevice, stream()),
        "copy to the GPU");
}

void Queue::copy_in(std::span<const std::byte> bytes, std::byte* target) {
  const std::span<std::byte> staged = stage(std::ssize(bytes));
  std::ranges::copy(bytes, staged.begin());
  copy_staged(staged, target);
}

std::byte* Queue::send_bytes(std::span<const std::byte> bytes) {
  // A power of two, so that a list which grows seldom moves those after it.
  const auto room = static_cast<std::int64_t>(std::bit_ceil(std::max<std::size_t>(bytes.size(), 64)));
  if (sent_list_bytes_ + room > kListBytes) {
    std::byte* const target = borrow(room);
    copy_in(bytes, target);
    return target;
  }
  if (!lists_) {
    pinned_lists_ = allocate_pinned(kListBytes);
    lists_ = allocate_on_gpu(kListBytes);
  }
  std::ranges::copy(bytes, pinned_lists_.get() + sent_list_bytes_);
  return lists_.get() + std::exchange(sent_list_bytes_, sent_list_bytes_ + static_cast<int>(room));
}

void Queue::wait() {
  submit();
  const Clock::time_point deadline = Clock::now() + hang_timeout_;
  while (is_busy_) {
    const cudaError_t status = cudaStreamQuery(stream_.get());
    is_busy_ = status == cudaErrorNotReady;
    if (!is_busy_) {
      check(status, "finish its work");
    } else if (Clock::now() > deadline) {
      // Nobody waits so long a second time.
      throw Error(
          "GPU {} has not finished its work in {:g} seconds, and seems to hang; see what nvidia-smi says",
          gpu_, std::chrono::duration<double>(std::exchange(hang_timeout_, {})).count());
    }
  }
  settled_operations_ = operations_;
}

void Queue::wait_or_warn() noexcept {
  try {
    wait();
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
}

void Queue::finish() {
  wait();
  for (const auto& call : std::exchange(finishers_, {})) call();
  ++finishes_;
  in_use_.clear();
  pinned_.rewind();
  on_gpu_.rewind();
  staged_bytes_ = sent_list_bytes_ = fetched_list_bytes_ = 0;
}

void Queue::finish_if_full() {
  constexpr std::size_t kMaxBuffers = 1 << 14;
  if (staged_bytes_ > 64 * kMiB || in_use_.size() > kMaxBuffers || sent_list_bytes_ > kListBytes * 3 / 4)
    finish();
}

}  // namespace cleave::cuda

#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "base/byte_size.hpp"
#include "cuda/graph.hpp"
#include "cuda/memory.hpp"
#include "cuda/status.hpp"

namespace cleave::cuda {

/// A CUDA stream, and the staging memory through which the host feeds it. That memory lasts until `finish`.
///
/// Launches are recorded, and submitted in batches. What changes from step to step lies in lists, which one
/// kernel fetches for the whole batch, so decode repeats its batches and they replay as graphs.
/// For one thread at a time.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  /// No step keeps a healthy GPU busy for nearly so long.
  static constexpr std::chrono::milliseconds kHangTimeout = std::chrono::minutes(2);

  explicit Queue(int gpu, bool uses_graphs = false, std::chrono::milliseconds hang_timeout = kHangTimeout);
  Queue(const Queue&) = delete;
  ~Queue();

  int gpu() const { return gpu_; }
  /// For work that is no Launch, such as cuBLAS's. It follows all launches so far.
  cudaStream_t stream();
  std::int64_t graph_replays() const { return graphs_.replays(); }

  template <typename Args>
  void run(const Args& args) {
    batch_.emplace_back(args);
    ++operations_;
    if (batch_.size() == kBatchLaunches) submit();
  }
  void move_rows(Tensor from, Tensor to, bool uses_hadamard = false);
  void move_rows(std::span<const Move> moves, int cols, bool uses_hadamard = false);
  /// Lets the GPU begin.
  void submit();
  /// Launches made within `work` are dropped.
  void dry_run(const std::function<void()>& work);

  /// GPU memory that is freed in the stream's order, so nobody waits. The queue must be in a shared_ptr.
  Buffer allocate(std::int64_t bytes);
  /// GPU memory, until `finish`.
  std::byte* borrow(std::int64_t bytes) { return in_use_.emplace_back(on_gpu_.take(bytes)).get(); }
  /// Pinned memory, until `finish`.
  std::span<std::byte> stage(std::int64_t bytes);
  void copy_staged(std::span<const std::byte> staged, std::byte* target);
  /// `bytes` may change as soon as this returns.
  void copy_in(std::span<const std::byte> bytes, std::byte* target);

  /// A copy on the GPU, for launches that follow.
  template <typename List>
  typename List::value_type* send(const List& list) {
    return reinterpret_cast<typename List::value_type*>(send_bytes(std::as_bytes(std::span(list))));
  }

  /// Throws if the GPU seems to hang.
  void wait();
  /// The same for a destructor, which has nobody to tell of a failure.
  void wait_or_warn() noexcept;
  /// Waits, and takes back the memory.
  void finish();
  std::int64_t finishes() const { return finishes_; }
  /// For the next `finish` to call, while staged memory still holds what kernels wrote.
  void on_finish(std::function<void()> call) { finishers_.push_back(std::move(call)); }
  /// Finishes if much has been staged. Call it between operations.
  void finish_if_full();

  /// The pinned windows of links.
  Windows& windows() { return windows_; }
  /// Grows with all work that is queued.
  std::int64_t operations() const { return operations_; }
  /// Whether any work that could use a window may be unfinished.
  bool may_use_windows() const { return operations_ > settled_operations_; }
  /// Promises that the last launch uses none.
  void spare_windows() { ++settled_operations_; }

 private:
  static constexpr std::size_t kBatchLaunches = 128;  // so that the GPU works while the host records
  static constexpr std::int64_t kListBytes = 2 * kMiB;

  std::byte* send_bytes(std::span<const std::byte> bytes);
  void start(const Batch& batch);
  void free_released();

  int gpu_;
  bool uses_graphs_;
  std::chrono::milliseconds hang_timeout_;
  bool can_overlap_ = false;
  std::unique_ptr<std::remove_pointer_t<cudaStream_t>, cudaError_t (*)(cudaStream_t)> stream_;
  Batch batch_;
  GraphCache graphs_;
  bool is_dry_run_ = false;
  bool is_busy_ = false;
  std::int64_t finishes_ = 0;
  std::int64_t operations_ = 0;
  std::int64_t settled_operations_ = 0;

  Buffer pinned_lists_, lists_;  // the same lists, on the host and on the GPU
  int sent_list_bytes_ = 0;
  int fetched_list_bytes_ = 0;
  Arena pinned_{allocate_pinned};
  Arena on_gpu_{allocate_on_gpu};
  std::vector<Buffer> in_use_;
  std::int64_t staged_bytes_ = 0;
  std::vector<void*> released_;  // freed after the batch, which may still name them
  std::vector<std::function<void()>> finishers_;
  Windows windows_;
};

}  // namespace cleave::cuda

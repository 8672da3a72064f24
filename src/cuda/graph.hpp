#pragma once

#include <functional>
#include <map>
#include <memory>
#include <type_traits>
#include <vector>

#include "cuda/kernel_args.hpp"

namespace cleave::cuda {

using Batch = std::vector<Launch>;

/// CUDA graphs of the batches that repeat. A graph stands only for the very launches that it was captured
/// from, so it computes just what they would.
class GraphCache {
 public:
  /// A batch runs eagerly this often first, as a capture costs several eager runs.
  static constexpr int kEagerRuns = 2;
  static constexpr std::size_t kMaxLaunches = 1 << 15;  // in all the batches that it remembers

  /// False if the batch is to run eagerly. `enqueue` starts its kernels, and must neither allocate nor wait.
  bool replay(const Batch& batch, cudaStream_t stream, const std::function<void()>& enqueue);
  std::int64_t replays() const { return replays_; }

 private:
  using Graph = std::unique_ptr<std::remove_pointer_t<cudaGraphExec_t>, cudaError_t (*)(cudaGraphExec_t)>;

  struct Entry {
    int eager_runs = 0;
    std::int64_t last_use = 0;
    Graph graph{nullptr, cudaGraphExecDestroy};
  };

  static Graph capture(cudaStream_t stream, const std::function<void()>& enqueue);
  void evict();

  std::map<Batch, Entry> entries_;
  std::size_t launches_ = 0;
  std::int64_t uses_ = 0;
  std::int64_t replays_ = 0;
};

}  // namespace cleave::cuda

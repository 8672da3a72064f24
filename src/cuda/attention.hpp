#pragma once

#include <vector>

#include "cuda/queue.hpp"
#include "tensor/scratch.hpp"

namespace cleave::cuda {

/// A page has a row for each token: the keys of all heads, and then their values.
CacheTensor rows_of(const PagedKv& cache);

/// Cuts every kind of attention into tasks for the one kernel.
class AttentionRunner {
 public:
  AttentionRunner(DeviceMemory& memory, Queue& queue) : memory_(memory), queue_(queue) {}

  void attend(const AttentionArgs& args);
  void attend(const LatentAttentionArgs& args);
  void select_top_k(const IndexerTopK& indexer);

 private:
  /// The pages of all sequences in one list on the GPU.
  struct PageLists {
    const int* pages = nullptr;
    std::vector<int> starts;
  };

  struct SentPages {
    const int* on_gpu = nullptr;
    std::int64_t finishes = -1;  // Queue::finishes when they were sent; the next one frees them
    std::vector<int> pages;
  };

  PageLists send_pages(std::span<const SequenceSpan> sequences);
  void run(Attend attend, const std::vector<AttentionTask>& tasks, int max_keys);

  DeviceMemory& memory_;
  Queue& queue_;
  SentPages sent_;
  Scratch partials_, scores_;
};

}  // namespace cleave::cuda

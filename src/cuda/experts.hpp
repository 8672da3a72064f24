#pragma once

#include <span>

#include "cuda/expert_batch.hpp"

namespace cleave::cuda {

/// The rows that a batch of experts passes through. One set serves all batches, which run one at a time.
struct ExpertScratch {
  Scratch inputs, intermediates, results;
  Scratch row_of_route, tasks, terms;  // where the GPU lists its own work

  /// Sizes the inputs and the intermediates. The caller adds the results and the lists.
  ExpertWork lay_out(DeviceMemory& memory, const ExpertForm& form, MatmulKind kind, int rows, int routes);
};

/// Cuts groups that the host has made into batches, and lists their work.
class ExpertRunner {
 public:
  /// Up to so many routes are padded to a power of two, so that batches repeat.
  static constexpr int kMaxPaddedRoutes = 512;
  static constexpr int kMaxBatchRoutes = 4096;

  ExpertRunner(DeviceMemory& memory, Queue& queue, ExpertScratch& scratch)
      : memory_(memory), queue_(queue), scratch_(scratch) {}

  void run(std::span<const ExpertGroup> groups);

 private:
  void run_batch(std::span<const ExpertGroup> groups, int routes);

  DeviceMemory& memory_;
  Queue& queue_;
  ExpertScratch& scratch_;
};

}  // namespace cleave::cuda

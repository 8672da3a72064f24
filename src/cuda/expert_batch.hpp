#pragma once

#include "cuda/weights.hpp"
#include "tensor/scratch.hpp"

namespace cleave::cuda {

/// What experts must have in common to run in one launch. Their weights' encodings may differ.
struct ExpertForm {
  ActivationForm up, down;
  int outputs = 0;
  float limit = 0;

  static ExpertForm of(const Expert& expert) {
    return {on_gpu(*expert.up).form, on_gpu(*expert.down).form, expert.down->outputs, expert.limit};
  }
  auto operator<=>(const ExpertForm&) const = default;

  /// The kernel that suits so many routes, over so many experts.
  MatmulKind kind_for(int routes, int experts) const;
};

inline ExpertRows rows_of(const Expert& expert) {
  return {on_gpu(*expert.gate).rows, on_gpu(*expert.up).rows, on_gpu(*expert.down).rows};
}

/// Runs the two grouped matmuls of a batch of experts. They find their work in lists on the GPU, which the
/// host or a kernel has written, so one launch serves any routes up to a capacity.
void multiply_experts(Queue& queue, const ExpertForm& form, MatmulKind kind, const ExpertWork& work,
                      int tasks);

}  // namespace cleave::cuda

#pragma once

#include "cuda/experts.hpp"

// Routes that are chosen on the GPU, and that it can run without the host.
namespace cleave::cuda {

/// They are pending until the queue next finishes.
std::shared_ptr<const Routes> choose_experts(Queue& queue, const ChoiceArgs& args);

std::unique_ptr<ExpertTable> make_expert_table(DeviceMemory& memory, Queue& queue, ExpertScratch& scratch,
                                               std::span<const Expert> experts, DType result_type);

}  // namespace cleave::cuda

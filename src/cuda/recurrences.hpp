#pragma once

#include "cuda/queue.hpp"

// The hybrid models' operations on a state slot, as Device describes them.
namespace cleave::cuda {

void short_convolution(Queue& queue, const ShortConvolutionArgs& args);
void delta_rule(Queue& queue, const DeltaRuleArgs& args);

}  // namespace cleave::cuda

#pragma once

#include "cpu/latent_kernel_table.hpp"
#include "cpu/workers.hpp"
#include "tensor/latent_args.hpp"

namespace cleave::cpu {

/// Takes the tokens one at a time, so no bit depends on where a batch begins. Threads share the channels.
void pool(Workers& workers, const LatentKernels& kernels, const PoolArgs& args);

}  // namespace cleave::cpu

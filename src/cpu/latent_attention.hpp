#pragma once

#include "cpu/latent_kernel_table.hpp"
#include "cpu/workers.hpp"
#include "tensor/latent_args.hpp"

namespace cleave::cpu {

/// Finds each token's rows, and spreads its heads over the threads.
void latent_attention(Workers& workers, const LatentKernels& kernels, const LatentAttentionArgs& args);

}  // namespace cleave::cpu

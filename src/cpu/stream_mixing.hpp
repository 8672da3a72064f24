#pragma once

#include "cpu/latent_kernel_table.hpp"
#include "cpu/workers.hpp"
#include "tensor/latent_args.hpp"

// The two sides of a hyper-connection.
namespace cleave::cpu {

void read_streams(Workers& workers, const LatentKernels& kernels, const StreamMixArgs& args);
void write_streams(Workers& workers, Tensor update, Tensor coefficients, Tensor streams);

}  // namespace cleave::cpu

#pragma once

#include "cpu/latent_kernel_table.hpp"
#include "cpu/workers.hpp"
#include "tensor/latent_args.hpp"

// The two sides of a hyper-connection.
namespace cleave::cpu {

void hc_pre(Workers& workers, const LatentKernels& kernels, const HcPreArgs& args);
void hc_post(Workers& workers, Tensor update, Tensor coefficients, Tensor streams);

}  // namespace cleave::cpu

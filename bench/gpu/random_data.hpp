#pragma once

#include "tensor/scratch.hpp"

// A GPU multiplies zeros with less power, and so faster than it does real data.
namespace cleave::gpu_bench {

Scratch random_rows(Device& device, int rows, int cols, DType type = DType::float32);
StoredMatrix random_matrix(WeightEncoding type, int rows, int cols);

}  // namespace cleave::gpu_bench

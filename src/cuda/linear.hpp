#pragma once

#include "cuda/blas.hpp"
#include "cuda/weights.hpp"
#include "tensor/scratch.hpp"

namespace cleave::cuda {

/// Among how many of a block's warps to split the inputs, so that few weights still give blocks for every SM.
int choose_splits(MatmulKind kind, int rows, std::int64_t weight_rows, int inputs);
/// That saves a launch, which at decode costs as much as a small product.
bool can_multiply_as_they_are(Tensor rows, int task_rows, const OperandForm& form, MatmulKind kind);

/// Dense products: by cuBLAS where there are rows enough and it can have the exact weights, and else by our
/// kernels, several in a launch.
class DenseMatmul {
 public:
  DenseMatmul(DeviceMemory& memory, Queue& queue, Blas& blas) : memory_(memory), queue_(queue), blas_(blas) {}

  void linears(Tensor x, std::span<const Projection> projections);
  void linear_by_group(Tensor x, std::span<const std::unique_ptr<const Weight>> weights, Tensor out);

 private:
  struct Matmul {
    const GpuWeight* weight = nullptr;
    Tensor operands, out;
  };

  /// `x` may hold the rows of several products, which have `rows` each.
  Tensor operands_of(Tensor x, int rows, const OperandForm& form);
  /// Their weights have one form.
  void multiply(std::span<const Matmul> products);
  void multiply_by_blas(const Matmul& product);

  DeviceMemory& memory_;
  Queue& queue_;
  Blas& blas_;
  Scratch operands_, dequantized_;
};

}  // namespace cleave::cuda

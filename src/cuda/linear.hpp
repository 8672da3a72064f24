#pragma once

#include "cuda/blas.hpp"
#include "cuda/weights.hpp"
#include "tensor/scratch.hpp"

namespace cleave::cuda {

/// Split-K: among how many warps to split the inputs, so that a small weight still gives every SM a block.
int choose_splits(MatmulKind kind, int rows, std::int64_t weight_rows, int inputs);
/// Whether the kernel can read `rows` in place. That saves a launch, which costs as much as a small GEMV.
bool can_skip_packing(Tensor rows, int task_rows, const ActivationForm& form, MatmulKind kind);

/// Dense matmuls: by cuBLAS where there are enough rows and it can be given the weights' exact values, and
/// else by our kernels, several in a launch.
class DenseMatmul {
 public:
  DenseMatmul(DeviceMemory& memory, Queue& queue, Blas& blas) : memory_(memory), queue_(queue), blas_(blas) {}

  void linears(Tensor x, std::span<const Projection> projections);
  void linear_by_group(Tensor x, std::span<const std::unique_ptr<const Weight>> weights, Tensor out);
  void gate_and_up(Tensor rows, const Expert& expert, Tensor out);

 private:
  struct Matmul {
    const GpuWeight* weight = nullptr;
    Tensor activations, out;
  };

  /// `x` may hold the rows of several matmuls, which have `rows` each.
  Tensor pack_activations(Tensor x, int rows, const ActivationForm& form);
  /// All their weights must take one form of activations.
  void multiply(std::span<const Matmul> matmuls);
  void multiply_by_blas(const Matmul& matmul);

  DeviceMemory& memory_;
  Queue& queue_;
  Blas& blas_;
  Scratch activations_, dequantized_;
};

}  // namespace cleave::cuda

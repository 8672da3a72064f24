#pragma once

#include <cublas_v2.h>

#include "tensor/tensor.hpp"

namespace cleave::gpu_bench {

/// NVIDIA's own copies and matmuls, on a CUDA stream of their own, so that no change to the back end moves
/// them.
class Baseline {
 public:
  Baseline();
  ~Baseline();
  Baseline(const Baseline&) = delete;
  Baseline& operator=(const Baseline&) = delete;

  void copy(void* to, const void* from, std::int64_t bytes, cudaMemcpyKind kind);
  /// `x` and `weights` are bfloat16, and `out` float32. No rows have gaps between them.
  void multiply(Tensor x, Tensor weights, std::byte* out);
  void finish();

 private:
  cudaStream_t stream_ = nullptr;
  cublasHandle_t blas_ = nullptr;
};

}  // namespace cleave::gpu_bench

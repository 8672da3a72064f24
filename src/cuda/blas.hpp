#pragma once

#include <memory>
#include <type_traits>

#include <cublas_v2.h>

#include "cuda/queue.hpp"

namespace cleave::cuda {

/// cuBLAS, on a queue's CUDA stream.
class Blas {
 public:
  explicit Blas(Queue& queue);

  /// `weights` has a row for each output, in the floating type of `x`. Sums and `out` are float32.
  void multiply(Tensor x, Tensor weights, Tensor out);

 private:
  Queue& queue_;
  std::unique_ptr<std::remove_pointer_t<cublasHandle_t>, cublasStatus_t (*)(cublasHandle_t)> handle_;
};

}  // namespace cleave::cuda

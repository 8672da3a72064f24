#include "cuda/blas.hpp"

namespace cleave::cuda {
namespace {

void check_blas(cublasStatus_t status, std::string_view action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error("cuBLAS cannot {}: {}", action, cublasGetStatusString(status));
}

cudaDataType blas_type(DType type) {
  return type == DType::float32 ? CUDA_R_32F : type == DType::float16 ? CUDA_R_16F : CUDA_R_16BF;
}

int leading_dimension(Tensor matrix) { return static_cast<int>(matrix.stride_bytes / size_of(matrix.dtype)); }

}  // namespace

Blas::Blas(Queue& queue) : queue_(queue), handle_(nullptr, cublasDestroy) {
  cublasHandle_t handle = nullptr;
  check_blas(cublasCreate(&handle), "start");
  handle_.reset(handle);
}

// To cuBLAS our rows are columns, so it computes the transpose: weights * x^T.
void Blas::multiply(Tensor x, Tensor weights, Tensor out) {
  expect(x.dtype == weights.dtype && x.cols == weights.cols, "matrices of one type and width");
  if (x.rows == 0) return;
  check_blas(cublasSetStream(handle_.get(), queue_.stream()), "use a stream");
  constexpr float kOne = 1;
  constexpr float kZero = 0;
  // The pedantic type rules out TF32, whatever the environment asks for.
  const cublasComputeType_t arithmetic =
      x.dtype == DType::float32 ? CUBLAS_COMPUTE_32F_PEDANTIC : CUBLAS_COMPUTE_32F;
  check_blas(cublasGemmEx(handle_.get(), CUBLAS_OP_T, CUBLAS_OP_N, weights.rows, x.rows, x.cols, &kOne,
                          weights.data, blas_type(x.dtype), leading_dimension(weights), x.data,
                          blas_type(x.dtype), leading_dimension(x), &kZero, out.data, CUDA_R_32F,
                          leading_dimension(out), arithmetic, CUBLAS_GEMM_DEFAULT),
             "multiply");
}

}  // namespace cleave::cuda

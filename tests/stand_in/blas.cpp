#include <bit>
#include <numeric>
#include <vector>

#include <cublas_v2.h>

#include "base/dtype.hpp"
#include "stand_in.hpp"

struct StandInBlas {
  cudaStream_t stream = nullptr;
};

namespace stand_in {
namespace {

/// Without gaps. Where the environment could switch TF32 on, it has.
std::vector<float> read_columns(const void* matrix, cudaDataType type, int stride, int rows, int cols,
                                bool allows_tf32) {
  constexpr cleave::DType kTypes[] = {cleave::DType::float32, cleave::DType::bfloat16,
                                      cleave::DType::float16};
  const std::int64_t size = size_of(kTypes[type]);
  std::vector<float> values(std::int64_t{rows} * cols);
  for (std::int64_t col = 0; col < cols; ++col) {
    cleave::widen(kTypes[type], on_host(static_cast<const std::byte*>(matrix), size) + col * stride * size,
                  std::span(values).subspan(col * rows, rows));
  }
  if (!allows_tf32) return values;
  for (float& value : values) value = std::bit_cast<float>(std::bit_cast<unsigned>(value) & ~0x1FFFU);
  return values;
}

/// With several sums, which the compiler can make vectors of.
float dot(const float* left, const float* right, int count) {
  constexpr int kSums = 16;
  float sums[kSums] = {};
  for (; count >= kSums; count -= kSums, left += kSums, right += kSums) {
#pragma GCC unroll 16
    for (int index = 0; index < kSums; ++index) sums[index] += left[index] * right[index];
  }
  return std::transform_reduce(left, left + count, right, std::reduce(sums, sums + kSums));
}

}  // namespace
}  // namespace stand_in

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS ? "no error" : "bad value";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new StandInBlas;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op, int m,
                            int n, int k, const void* alpha, const void* a, cudaDataType a_type, int a_stride,
                            const void* b, cudaDataType b_type, int b_stride, const void* beta, void* c,
                            cudaDataType c_type, int c_stride, cublasComputeType_t arithmetic,
                            cublasGemmAlgo_t /*algorithm*/) {
  using namespace stand_in;
  require(a_op == CUBLAS_OP_T && b_op == CUBLAS_OP_N && c_type == CUDA_R_32F &&
              *static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0,
          "the one matmul that it knows");
  if (a_type != b_type || a_stride < k || b_stride < k || c_stride < m) return CUBLAS_STATUS_INVALID_VALUE;
  enqueue(handle->stream, [=] {
    const bool allows_tf32 = a_type == CUDA_R_32F && arithmetic != CUBLAS_COMPUTE_32F_PEDANTIC;
    const std::vector<float> left = read_columns(a, a_type, a_stride, k, m, allows_tf32);
    const std::vector<float> right = read_columns(b, b_type, b_stride, k, n, allows_tf32);
    float* const out = on_host(static_cast<float*>(c), sizeof(float));
    for (std::int64_t col = 0; col < n; ++col) {
      for (std::int64_t row = 0; row < m; ++row)
        out[col * c_stride + row] = dot(&left[row * k], &right[col * k], k);
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

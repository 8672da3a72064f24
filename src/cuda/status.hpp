#pragma once

#include <string_view>

#include <cuda_runtime_api.h>

#include "base/error.hpp"

namespace cleave::cuda {

/// `action` completes "cannot". Most failures spoil the GPU's context for good, and so end the rank.
inline void check(cudaError_t status, std::string_view action) {
  if (status != cudaSuccess) throw Error("CUDA cannot {}: {}", action, cudaGetErrorString(status));
}

/// Waits for all CUDA streams, before memory that they may use is freed. A destructor has nobody to tell of a
/// failure, which the next call meets again.
inline void await_gpu() { static_cast<void>(cudaDeviceSynchronize()); }

}  // namespace cleave::cuda

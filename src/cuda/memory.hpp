#pragma once

#include <cstdint>
#include <map>
#include <span>

#include <cuda_runtime_api.h>

#include "tensor/device.hpp"

namespace cleave::cuda {

/// Enough for any load of a kernel or of cuBLAS.
constexpr std::int64_t kAlignment = 256;

/// Throws an Error that names the flags to lower, if there was no room.
void check_allocation(cudaError_t status, std::int64_t bytes);

// The memory is freed once the GPU has done all that was queued by then.
Buffer allocate_on_gpu(std::int64_t bytes);
Buffer allocate_pinned(std::int64_t bytes);
/// Where kernels find a place in pinned memory.
std::byte* gpu_address_of(std::byte* pinned);

/// The ranges of the host's memory that links have pinned.
class Windows {
 public:
  void add(std::byte* on_gpu, std::span<std::byte> on_host) { ranges_[on_gpu] = on_host; }
  void remove(std::byte* on_gpu) { ranges_.erase(on_gpu); }
  bool empty() const { return ranges_.empty(); }
  /// Null for a place that is in none of them.
  std::byte* host_address_of(std::byte* on_gpu) const;

 private:
  std::map<std::byte*, std::span<std::byte>> ranges_;
};

/// Cuts buffers from slabs of growing size, as CUDA allocates slowly, and rounds up to 2 MiB.
class Arena {
 public:
  explicit Arena(Buffer (*allocate)(std::int64_t)) : allocate_(allocate) {}

  Buffer take(std::int64_t bytes);
  /// No buffer is in use any more.
  void rewind() { used_bytes_ = 0; }

 private:
  Buffer (*allocate_)(std::int64_t);
  Buffer slab_;
  std::int64_t slab_bytes_ = 0;
  std::int64_t used_bytes_ = 0;
};

}  // namespace cleave::cuda

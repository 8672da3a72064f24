#pragma once

#include <algorithm>
#include <cstdint>

#include "tensor/device.hpp"

namespace cleave::inline tensor {

/// A Tensor whose memory is kept from one batch to the next, and grows to fit.
class Scratch : public Tensor {
 public:
  /// Loses the contents.
  Tensor reshape(DeviceMemory& memory, int row_count, int col_count, DType type = DType::float32) {
    const std::int64_t bytes = row_count * row_bytes(type, col_count);
    if (bytes > capacity_bytes_) {
      capacity_bytes_ = std::max(bytes, 2 * capacity_bytes_);
      buffer_ = memory.allocate(capacity_bytes_);
    }
    return static_cast<Tensor&>(*this) = contiguous(buffer_.get(), type, row_count, col_count);
  }

 private:
  Buffer buffer_;
  std::int64_t capacity_bytes_ = 0;
};

}  // namespace cleave::inline tensor

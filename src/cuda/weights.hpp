#pragma once

#include <memory>
#include <span>

#include "base/thread_pool.hpp"
#include "cuda/queue.hpp"

namespace cleave::cuda {

/// The packed activations that a weight takes. Matmuls with one form can share them, and a launch.
struct ActivationForm {
  DType dtype = DType::float32;
  int inputs = 0;
  bool is_hadamard = false;

  auto operator<=>(const ActivationForm&) const = default;

  bool is_exact() const { return dtype == DType::float32; }
  DType type_for(MatmulKind kind) const { return kind == MatmulKind::exact ? DType::float32 : dtype; }
  int padded_inputs() const { return round_up(inputs, kInputUnit); }
};

struct GpuWeight final : Weight {
  ActivationForm form;
  WeightRows rows;
  bool can_widen = false;  // to bfloat16, with no value changed
  Buffer memory;
};

/// Without the bias.
inline WeightRows slice_outputs(const WeightRows& rows, int first, int count) {
  std::byte* const data = rows.data + first * rows.stride_bytes;
  return {data, rows.stride_bytes, nullptr, count, rows.padded_inputs, rows.encoding};
}

inline const GpuWeight& on_gpu(const Weight& weight) { return static_cast<const GpuWeight&>(weight); }

/// Threads read a matrix into pinned memory, a part at a time. The GPU does any rounding.
class WeightUploader {
 public:
  WeightUploader(Queue& queue, ThreadPool& pool) : queue_(queue), pool_(pool) {}

  std::unique_ptr<const Weight> pack(const StoredMatrix& matrix, std::span<const float> bias,
                                     WeightFormat format);

 private:
  /// Writes the rows from `first_row` on to `part`. Returns whether all their scales are powers of two.
  bool upload_codes(const StoredMatrix& matrix, int first_row, const WeightRows& part);
  void upload_values(const StoredMatrix& matrix, int first_row, const WeightRows& part, bool uses_hadamard);

  template <typename Read>
  void for_each_strip(const WeightRows& part, const Read& read);

  Queue& queue_;
  ThreadPool& pool_;
};

}  // namespace cleave::cuda

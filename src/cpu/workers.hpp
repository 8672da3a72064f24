#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/mapping.hpp"
#include "base/thread_pool.hpp"
#include "cpu/kernel_table.hpp"
#include "tensor/tensor.hpp"

namespace cleave::cpu {

inline float* floats(Tensor x, int row) { return reinterpret_cast<float*>(x.row(row)); }
inline std::int64_t float_stride(Tensor x) { return x.stride_bytes / size_of(DType::float32); }

/// Aligned memory that is kept from one operation to the next, and grows to fit.
class Workspace {
 public:
  /// Loses the contents.
  template <typename T = std::byte>
  T* reserve(std::int64_t count) {
    const std::int64_t bytes = count * sizeof(T);
    if (bytes > capacity_bytes_) {
      capacity_bytes_ = std::max(bytes, 2 * capacity_bytes_);
      memory_ = map_private(capacity_bytes_);
    }
    return reinterpret_cast<T*>(memory_.get());
  }

 private:
  Mapping memory_;
  std::int64_t capacity_bytes_ = 0;
};

/// What every operation runs on: the kernels, the threads, and a workspace for each thread.
class Workers {
 public:
  Workers(const KernelTable& kernels, int threads)
      : pool_(threads), kernels_(kernels), workspaces_(threads) {}

  const KernelTable& kernels() const { return kernels_; }
  const ConversionKernels& conversions(DType type) const {
    return kernels_.conversions[static_cast<int>(type)];
  }
  int threads() const { return pool_.size(); }
  void release_cores() { pool_.release_cores(); }

  /// How many threads are worth using to move so many values, given that the others may be asleep.
  int threads_for(std::int64_t values) const {
    constexpr std::int64_t kValuesWorthWaking = 1 << 20;
    return static_cast<int>(std::clamp<std::int64_t>(values / kValuesWorthWaking, 1, threads()));
  }

  /// Calls `task(index, workspace)` for each index below `count`.
  template <typename Task>
  void run(std::int64_t count, const Task& task) {
    pool_.run(static_cast<int>(count), [&](int index, int thread) { task(index, workspaces_[thread]); });
  }

  /// Calls `visit(row, workspace)` for each row, in tasks large enough to be worth another thread.
  template <typename Visit>
  void for_each_row(int rows, std::int64_t values_per_row, const Visit& visit) {
    constexpr std::int64_t kValuesPerTask = 32768;
    const auto rows_per_task = static_cast<int>(ceil_div(kValuesPerTask, values_per_row));
    run(ceil_div(rows, rows_per_task), [&](int index, Workspace& workspace) {
      const int end = std::min(rows, (index + 1) * rows_per_task);
      for (int row = index * rows_per_task; row < end; ++row) visit(row, workspace);
    });
  }

 private:
  ThreadPool pool_;
  const KernelTable& kernels_;
  std::vector<Workspace> workspaces_;
};

}  // namespace cleave::cpu

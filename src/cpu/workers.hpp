#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/mapping.hpp"
#include "base/thread_pool.hpp"
#include "cpu/job_profiler.hpp"
#include "cpu/kernel_table.hpp"
#include "cpu/threads.hpp"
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

/// One fork and join.
struct Job {
  const char* name;
  std::int64_t tasks;
  double largest_share = 0;            // of one task in the work; 0 if they are alike
  std::span<const int> tasks_by_node;  // consecutive runs; empty if any node will do
};

/// One item of a reduction, as a range of units that can be computed apart.
struct Reduction {
  int first_unit;
  int end_unit;
  std::int64_t unit_cost;
};

/// A task's part of a reduction: the units that lie in one aligned block, whose size is a power of two.
struct Piece {
  int item;
  int first_unit;
  int end_unit;
  int block_units;
  int first_block;  // of its item, as is the end
  int end_block;

  int block() const { return first_unit / block_units; }
  bool is_whole_item() const { return end_block - first_block == 1; }
};

/// Reductions as pieces, item after item.
struct ReductionPlan {
  std::vector<Piece> pieces;
  double largest_share = 0;
};

/// What every operation runs on: the kernels, the threads, and a workspace for each thread.
class Workers {
 public:
  Workers(const KernelTable& kernels, Threads threads);

  const KernelTable& kernels() const { return kernels_; }
  const ConversionKernels& conversions(DType type) const {
    return kernels_.conversions[static_cast<int>(type)];
  }
  /// Those that work is cut for.
  int threads() const { return threads_.projected > 0 ? threads_.projected : pool_.size(); }
  int threads_of_node(int node) const { return std::max(nodes()[node].cores * threads() / pool_.size(), 1); }
  /// With the threads on each as its cores.
  std::span<const NumaNode> nodes() const { return threads_.nodes; }
  void release_cores() { pool_.release_cores(); }
  std::vector<JobTime> take_job_times() { return profiler_ ? profiler_->take() : std::vector<JobTime>{}; }

  /// Memory that is interleaved over `nodes`, which are some of ours.
  Mapping allocate(std::int64_t bytes, std::span<const NumaNode> nodes) const;
  /// For what the tasks of one job leave for each other.
  Workspace& shared_workspace() { return shared_workspace_; }

  /// How many threads are worth using to move so many values. The others may be asleep, and the fewer they
  /// are, the less there is to gain from waking them.
  int threads_for(std::int64_t values) const {
    const int values_per_thread = std::max((1 << 21) / threads(), 1 << 15);
    return static_cast<int>(std::clamp<std::int64_t>(values / values_per_thread, 1, threads()));
  }

  /// Calls `task(index, workspace)` for each of a job's tasks.
  template <typename Task>
  void run(const Job& job, const Task& task) {
    const auto count = static_cast<int>(job.tasks);
    const auto run_task = [&](int index, int thread) { task(index, workspaces_[thread]); };
    if (!profiler_ || count == 0) return pool_.run(count, run_task, job.tasks_by_node);
    profiler_->begin_job(count);
    pool_.run(
        count, [&](int index, int thread) { profiler_->time_task(index, [&] { run_task(index, thread); }); },
        job.tasks_by_node);
    profiler_->end_job(job.name, std::max(job.largest_share, 1.0 / count));
  }

  /// Calls `visit(row, workspace)` for each row, in tasks large enough to be worth another thread.
  template <typename Visit>
  void for_each_row(const char* name, int rows, std::int64_t values_per_row, const Visit& visit) {
    const std::int64_t values_per_task =
        std::clamp<std::int64_t>(rows * values_per_row / threads() / 4, 8192, 32768);
    const auto rows_per_task = static_cast<int>(ceil_div(values_per_task, values_per_row));
    run({name, ceil_div(rows, rows_per_task)}, [&](int index, Workspace& workspace) {
      const int end = std::min(rows, (index + 1) * rows_per_task);
      for (int row = index * rows_per_task; row < end; ++row) visit(row, workspace);
    });
  }

  /// Cuts items only as far as the threads need, so that in a large batch each is one piece.
  ReductionPlan plan_reductions(std::span<const Reduction> items) const;

  /// Calls `map(piece, workspace)` for each piece, by its index. An item's pieces then reduce in a binary
  /// tree over their blocks: whichever thread finishes the second of two subtrees calls `merge(left, right)`
  /// with the first piece of each, and at the root it calls `finish(left)`. So nobody waits, and there is no
  /// second job.
  template <typename Map, typename Merge, typename Finish>
  void map_reduce(const char* name, const ReductionPlan& plan, const Map& map, const Merge& merge,
                  const Finish& finish) {
    std::vector<std::atomic<bool>> has_one_subtree(plan.pieces.size());  // by the right one's first piece
    run({name, std::ssize(plan.pieces), plan.largest_share}, [&](int index, Workspace& workspace) {
      map(index, workspace);
      const Piece& piece = plan.pieces[index];
      const auto piece_at = [&](int block) {
        return index + std::max(block, piece.first_block) - piece.block();
      };
      for (int size = 1; size < piece.end_block; size *= 2) {
        const int left = piece.block() / (2 * size) * (2 * size);
        const int right = left + size;
        if (right <= piece.first_block || right >= piece.end_block) continue;
        if (!has_one_subtree[piece_at(right)].exchange(true)) return;
        merge(piece_at(left), piece_at(right));
      }
      finish(piece_at(0));
    });
  }

 private:
  Threads threads_;
  ThreadPool pool_;
  const KernelTable& kernels_;
  std::vector<Workspace> workspaces_;
  Workspace shared_workspace_;
  std::optional<JobProfiler> profiler_;
};

}  // namespace cleave::cpu

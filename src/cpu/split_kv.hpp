#pragma once

#include <span>

#include "cpu/workers.hpp"

namespace cleave::cpu {

/// Attention that is split along the keys, at fixed positions, so that threads can share one query's keys.
///
/// The partial results merge pairwise, in a binary tree over the splits' numbers. A task takes a subtree, and
/// a split that a query does not see changes none of its bits. So a result depends neither on how large the
/// tasks are nor on which queries are together.
class SplitKvAttention {
 public:
  /// Queries that read the same keys.
  struct QueryGroup {
    int queries;
    int first_split;
    int end_split;
  };

  virtual ~SplitKvAttention() = default;

 protected:
  /// `scratch_bytes` is what `attend` needs.
  void run(Workers& workers, std::span<const QueryGroup> groups, int value_cols, std::int64_t scratch_bytes);

  /// From any thread. If `is_same_task`, `scratch` is as this group's last split left it.
  virtual void attend(int group, int split, SplitKvPartial out, std::byte* scratch,
                      bool is_same_task) const = 0;
  /// Written only once all the group's splits are done, so it may be the query's own place.
  virtual float* result(int group, int query) const = 0;
};

}  // namespace cleave::cpu

#pragma once

#include <cstdint>

#include "planning/layout.hpp"

namespace cleave::planning {

/// A process's peak, in bytes.
struct Memory {
  std::int64_t weights = 0;
  std::int64_t cache = 0;
  /// The process, its scratch for a full step, and the slots of all its links.
  std::int64_t working = 0;

  std::int64_t total() const { return weights + cache + working; }
};

Memory attention_memory(const Layout& layout, const Workload& workload, int shard);
Memory ffn_memory(const Layout& layout, int rank);

/// What the front end and all attention ranks add to the machine of FFN rank 0.
std::int64_t attention_side_bytes(const Layout& layout, const Workload& workload);

}  // namespace cleave::planning

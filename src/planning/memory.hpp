#pragma once

#include <cstdint>
#include <vector>

#include "planning/layout.hpp"

namespace cleave::planning {

/// A rank's peak in the memory of its CPU or GPU, in bytes.
struct Memory {
  std::int64_t weights = 0;
  std::int64_t cache = 0;
  /// The process, its scratch for a full step, and on a CPU the slots of all its links.
  std::int64_t working = 0;

  std::int64_t total() const { return weights + cache + working; }
};

Memory attention_memory(const Layout& layout, const Workload& workload, int shard);
Memory ffn_memory(const Layout& layout, int rank);

/// What all ranks need of each site's memory. The front end is on the first machine.
std::vector<std::int64_t> needs_by_site(const Layout& layout, const Workload& workload);

}  // namespace cleave::planning

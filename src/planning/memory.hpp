#pragma once

#include <cstdint>

#include "planning/layout.hpp"

namespace cleave::planning {

/// A process's peak, in bytes.
struct Memory {
  std::int64_t weights = 0;
  std::int64_t cache = 0;
  /// The program, and a full step's rows. A window counts on both of its sides.
  std::int64_t working = 0;

  std::int64_t total() const { return weights + cache + working; }
};

/// With its tokenizer.
constexpr std::int64_t kFrontEndBytes = 64 * kMiB;

Memory attention_memory(const Layout& layout, const Workload& workload, int shard);
Memory ffn_memory(const Layout& layout, int rank);

/// The front end and all attention ranks.
std::int64_t attention_side_bytes(const Layout& layout, const Workload& workload);

}  // namespace cleave::planning

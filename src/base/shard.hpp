#pragma once

#include <cstdint>
#include <vector>

namespace cleave::inline base {

/// A tensor-parallel shard: one of the `count` ranks that share a replica's attention.
struct Shard {
  int index = 0;
  int count = 1;
  std::vector<int> shares;  // of each shard, relative to the others; empty is equal

  /// This shard's first item, when `total` items are split into ranges whose sizes differ by at most one.
  int first_of(int total) const {
    return static_cast<int>((std::int64_t{total} * index + count - 1) / count);
  }
};

}  // namespace cleave::inline base

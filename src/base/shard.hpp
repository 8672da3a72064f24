#pragma once

#include <cstdint>

namespace cleave::inline base {

/// One of the ranks that share a replica's attention.
struct Shard {
  int index = 0;
  int count = 1;

  /// Of `total` things dealt out in runs that differ by at most one.
  int first_of(int total) const {
    return static_cast<int>((std::int64_t{total} * index + count - 1) / count);
  }
};

}  // namespace cleave::inline base

#pragma once

#include <algorithm>
#include <vector>

namespace cleave::inline base {

/// Consecutive items.
struct Run {
  int first = 0;
  int count = 0;

  int end() const { return first + count; }
  Run times(int factor) const { return {first * factor, count * factor}; }
};

/// Items in consecutive runs, one for each tensor-parallel shard, as one of them sees it.
struct Cut {
  std::vector<int> edges;  // each shard's first item, and then the end
  int shard = 0;

  int shards() const { return static_cast<int>(edges.size()) - 1; }
  int total() const { return edges.back(); }
  Run of(int index) const { return {edges[index], edges[index + 1] - edges[index]}; }
  int owner_of(int item) const {
    return static_cast<int>(std::ranges::upper_bound(edges, item) - edges.begin()) - 1;
  }
  Run own() const { return of(shard); }
  /// What the shard loads. One that is left with nothing repeats an item, so that no matrix or cache is
  /// empty.
  Run held() const { return own().count > 0 ? own() : Run{own().first - 1, 1}; }
  Cut times(int factor) const;
};

/// A tensor-parallel shard: one of the `count` ranks that share a replica's attention.
struct Shard {
  int index = 0;
  int count = 1;
  std::vector<int> shares;  // of each shard, relative to the others; empty is equal

  Shard peer(int other) const { return {other, count, shares}; }
  /// In proportion to the shares, but each shard in turn gets an item for as long as there are any.
  Cut cut(int items) const;
  /// The same for a matrix's outputs, where possible in whole cache lines of float32.
  Cut cut_outputs(int outputs) const;
};

}  // namespace cleave::inline base

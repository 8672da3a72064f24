#pragma once

#include <span>
#include <vector>

#include "cpu/workers.hpp"
#include "tensor/latent_args.hpp"

// Which entries of a cache tensor a token attends to: all so far, or the indexer's top-k.
namespace cleave::cpu {

using Rows = std::vector<const std::byte*>;

inline const SharedKeyKernels& kernels_for(const KernelTable& kernels, const CacheTensor& cache) {
  return kernels.latent->shared_keys[static_cast<int>(cache.rows.dtype)];
}

/// Appends the entries from `first` to `end`.
void append_entries(const CacheTensor& cache, std::span<const int> pages, int first, int end, Rows& rows);

/// The indexer's choice for one token.
struct Selection {
  std::vector<int> entries;     // in ascending order; none if the token has no more than the top k
  bool has_overflowed = false;  // a score is not finite
};

/// One for each of a batch's `rows`.
std::vector<Selection> select_top_k(Workers& workers, const IndexerTopK& indexer,
                                    std::span<const SequenceSpan> sequences, int rows);

}  // namespace cleave::cpu

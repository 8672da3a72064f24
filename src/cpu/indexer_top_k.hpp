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

/// The first `count` entries in `pages`.
void append_entries(const CacheTensor& cache, std::span<const int> pages, int count, Rows& rows);

/// The top-k entries of a token, which must have that many, in ascending order; none if a score is not
/// finite. A task passes its own `workspace`. Without one, all threads share the scoring, which at a long
/// context is most of a step.
std::vector<int> select_top_k(Workers& workers, const IndexerTopK& indexer, const SequenceSpan& sequence,
                              int token, Workspace* workspace);

}  // namespace cleave::cpu

#pragma once

#include <span>
#include <vector>

#include "cpu/latent_kernel_table.hpp"
#include "cpu/workers.hpp"
#include "tensor/latent_args.hpp"

// Which of a stream's entries a token attends to: all so far, or those that an indexer picks.
namespace cleave::cpu {

using Rows = std::vector<const std::byte*>;

inline const SharedKeyKernels& kernels_for(const LatentKernels& kernels, const CacheTensor& stream) {
  return kernels.shared_keys[static_cast<int>(stream.rows.dtype)];
}

/// The first `count` entries in `pages`.
void append_entries(const CacheTensor& stream, std::span<const int> pages, int count, Rows& rows);

/// The best entries for a token of the span, rising. It must have at least `indexer.top_k`. A task passes its
/// own `workspace`. Without one, all threads share the scores: at a long context, they are most of a step.
/// There are none if a score is not finite.
std::vector<int> select_top_k(Workers& workers, const LatentKernels& kernels, const IndexerTopK& indexer,
                              const SequenceSpan& sequence, int token, Workspace* workspace);

}  // namespace cleave::cpu

#pragma once

#include <span>
#include <vector>

#include "cpu/workers.hpp"
#include "tensor/latent_args.hpp"

// What the indexer and latent attention share: both read rows of a cache tensor in place.
namespace cleave::cpu {

using Rows = std::vector<const std::byte*>;

inline const SharedKeyKernels& kernels_for(const KernelTable& kernels, const CacheTensor& cache) {
  return kernels.latent->shared_keys[static_cast<int>(cache.rows.dtype)];
}

/// Appends the entries from `first` to `end`.
void append_entries(const CacheTensor& cache, std::span<const int> pages, int first, int end, Rows& rows);

}  // namespace cleave::cpu

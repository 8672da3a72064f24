#pragma once

#include "cuda/queue.hpp"

// The operations that write to the cache, as Device describes them. The host lists where each row goes.
namespace cleave::cuda {

void store_kv(Queue& queue, Tensor keys, Tensor values, const PagedKv& cache);
void store_entries(Queue& queue, Tensor rows, const CacheTensor& cached,
                   std::span<const SequenceSpan> sequences);
void store_recent(Queue& queue, const RecentRows& recent, std::span<const SequenceSpan> sequences);
void gated_pool(Queue& queue, const GatedPoolArgs& args);
/// For entries of an even width, up to kPooledCols.
void compress(Queue& queue, const CompressArgs& args);

}  // namespace cleave::cuda

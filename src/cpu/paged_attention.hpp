#pragma once

#include "cpu/workers.hpp"
#include "tensor/device.hpp"

// Spreads attention over the threads. A page holds its KV heads one after another.
namespace cleave::cpu {

std::int64_t page_bytes(const KernelTable& kernels, KvShape shape);
void store_kv(Workers& workers, Tensor keys, Tensor values, const PagedKv& cache);
void attention(Workers& workers, const AttentionArgs& args);

}  // namespace cleave::cpu

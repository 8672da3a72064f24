#pragma once

#include <cstdint>
#include <vector>

#include "base/byte_size.hpp"

namespace cleave::gpu_bench {

/// DeepSeek-V4-Flash's widths, and the sizes of the runs.
struct Shapes {
  int hidden = 4096;
  int vocabulary = 129280;
  int heads = 64;
  int head_dim = 512;
  int lora_rank = 1024;  // of the queries, and of each group of outputs
  int output_groups = 8;
  int window = 128;
  int index_head_dim = 128;
  int index_top_k = 512;
  int experts = 256;
  int expert_width = 2048;

  std::vector<int> matmul_rows = {1, 8, 32, 64, 512};
  std::vector<int> expert_tokens = {1, 32, 2048, 8192};
  int decode_batch = 32;
  int prefill_tokens = 512;
  int context = 4096;
  int long_context = 65536;

  int square = 8192;  // the side of the matmul that gives cuBLAS's peak
  /// Calls cycle through enough data that no L2 cache holds it.
  std::int64_t rotated_bytes = 256 * kMiB;
  /// So many calls are queued for each wait that they take this long.
  double batch_microseconds = 2000;

  /// Only to show that the benchmark runs.
  static Shapes tiny() {
    return {64, 96, 4, 32, 32, 2, 8, 16, 4, 8, 32, {1, 8}, {1, 8}, 2, 4, 128, 256, 32, 8 << 10, 1};
  }
};

}  // namespace cleave::gpu_bench

#pragma once

namespace cleave::bench {

struct ExchangeBenchOptions {
  int ffn_ranks = 1;
  int threads = 0;  // 0 is the usable cores
  int rounds = 50;
};

/// Times a dispatch and combine at each shape, beside a memcpy of as many rows, and prints the medians. It
/// forks the ranks, so the caller must have no other threads.
void run_exchange_bench(ExchangeBenchOptions options, bool as_json);

}  // namespace cleave::bench

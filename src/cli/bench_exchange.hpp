#pragma once

namespace cleave::cli {

struct ExchangeBenchOptions {
  int ffn_ranks = 1;
  int threads = 1;
  int rounds = 50;
};

/// Times a round trip through the four operators at each shape, beside a plain copy of as many rows.
void bench_exchange(const ExchangeBenchOptions& options, bool as_json);

}  // namespace cleave::cli

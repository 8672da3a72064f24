#pragma once

#include <string>
#include <vector>

#include "host/cluster.hpp"

namespace cleave::cli {

struct BenchOptions {
  std::vector<int> prompt_lengths = {512, 2048};
  std::vector<int> batch_sizes = {1, 8, 32};
  int decode_context = 8;
  int decode_steps = 32;
  int warm_ups = 1;
  int repeats = 3;
};

/// Times requests of random tokens through a ready cluster, and prints the rates and the peak memory.
void bench_model(host::Cluster& cluster, const std::string& model_name, const BenchOptions& options,
                 bool as_json);

}  // namespace cleave::cli

#pragma once

#include <string>
#include <vector>

#include "host/cluster.hpp"

namespace cleave::bench {

struct ModelBenchOptions {
  std::vector<int> prompt_lengths = {512, 2048};  // a prefill case for each
  std::vector<int> batch_sizes = {1, 8, 32};      // a decode case for each
  int decode_context = 8;
  int decode_steps = 32;
  int warm_ups = 1;
  int repeats = 3;
};

/// Times requests of random tokens through a ready cluster, and prints the rates and the peak memory.
void run_model_bench(host::Cluster& cluster, const std::string& model_name, const ModelBenchOptions& options,
                     bool as_json);

}  // namespace cleave::bench

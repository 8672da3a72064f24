#pragma once

#include <vector>

#include "bench/exchange_workload.hpp"

namespace cleave::bench {

struct ExchangeTrial {
  ExchangeShape shape;
  int ffn_ranks = 1;
  int threads = 1;
  int warm_up_rounds = 0;
  int rounds = 0;
};

/// Starts a process for each rank, with experts that copy their input. Returns each attention rank's times
/// in microseconds, from the common start of a round to its own last sum. The caller must have no threads.
std::vector<std::vector<double>> run_exchange_trial(const ExchangeTrial& trial);

}  // namespace cleave::bench

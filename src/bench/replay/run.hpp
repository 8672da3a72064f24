#pragma once

#include <optional>
#include <vector>

#include "bench/replay/http_pool.hpp"
#include "bench/replay/report.hpp"

// The load generator behind `cleave bench serve`, for any OpenAI-compatible server.
namespace cleave::replay {

struct RunOptions {
  Target target;
  WorkloadOptions workload;
  RequestOptions requests;
  std::optional<TokenRange> token_ids;  // if empty, the warm-up finds a range that the server accepts
  int warm_ups = 1;
  Slo slo;
};

/// Warms the server up, so that a wrong address, key or option throws before the clock starts, and then sends
/// `arrivals`. It stops early once `interrupt_descriptor` is readable.
Report run(const RunOptions& options, std::vector<Arrival> arrivals, int interrupt_descriptor);

}  // namespace cleave::replay

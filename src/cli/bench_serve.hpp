#pragma once

#include <optional>
#include <string>

#include "bench/replay/http_pool.hpp"
#include "bench/replay/request_writer.hpp"
#include "bench/replay/summary.hpp"
#include "bench/replay/workload.hpp"

namespace cleave::cli {

struct ServeBenchOptions {
  replay::Target target;
  replay::WorkloadOptions workload;
  replay::RequestOptions requests;
  std::optional<replay::TokenRange> token_ids;
  int warm_ups = 1;
  replay::Slo slo;
  std::string json_file;
  std::string html_file;
};

/// Loads a server and reports how it did. After an interrupt it reports on the part that ran, and then dies.
void bench_serve(const ServeBenchOptions& options, bool as_json);

/// Each throws an Error that says what the text should look like.
double parse_length_scale(const std::string& text);
replay::TokenRange parse_token_range(const std::string& text);

}  // namespace cleave::cli

#pragma once

#include <string>
#include <vector>

#include "bench/replay/request_writer.hpp"
#include "bench/replay/summary.hpp"
#include "bench/replay/workload.hpp"

namespace cleave::replay {

/// A run's results, and the settings needed to repeat it.
struct Report {
  std::string url;
  WorkloadOptions workload;
  RequestOptions requests;
  Slo slo;
  std::vector<Arrival> arrivals;
  std::vector<Result> results;
  Summary summary;

  /// Open or unsent when the run was interrupted.
  int unfinished() const { return static_cast<int>(arrivals.size()) - summary.completed - summary.failed; }
};

std::string report_text(const Report& report);
/// One line.
std::string report_json(const Report& report);
/// A self-contained page that embeds the output of `report_json`.
std::string report_html(const std::string& json);

}  // namespace cleave::replay

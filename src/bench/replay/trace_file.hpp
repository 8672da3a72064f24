#pragma once

#include <string>
#include <vector>

#include "bench/replay/workload.hpp"

namespace cleave::replay {

/// Reads a trace in Mooncake's format from a file or a pipe, sorted by time. Errors name the line.
std::vector<Arrival> read_trace(const std::string& path, bool needs_output_lengths);

}  // namespace cleave::replay

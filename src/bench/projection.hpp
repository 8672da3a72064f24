#pragma once

#include <span>
#include <string>

#include "base/job_time.hpp"
#include "base/json.hpp"

// How much faster some steps could be on more threads, from the times of their tasks. It is an upper bound,
// as it leaves out wake-ups, contention and memory bandwidth.
namespace cleave::bench {

/// All the processor time, divided by the time outside jobs plus each job's longest lane.
double projected_speedup(std::span<const JobTime> jobs);

/// A case's `projected_speedup`, with its longest `serial_stretches` and its `worst_jobs`.
OrderedJson projection_json(std::span<const JobTime> jobs, int threads);

/// The same for a terminal.
std::string projection_text(const OrderedJson& projection, int threads);

}  // namespace cleave::bench

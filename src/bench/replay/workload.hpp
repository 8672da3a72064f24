#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace cleave::replay {

constexpr int kMaxRequestTokens = 1 << 24;

/// One request of the workload.
struct Arrival {
  double seconds = 0;  // after the first arrival
  int input_tokens = 0;
  int output_tokens = 0;
  /// The trace's `hash_ids`, one for each block of the prompt. Prompts share the blocks whose ids match.
  std::vector<std::uint64_t> blocks;
};

struct WorkloadOptions {
  std::string trace;  // without one, arrivals are Poisson
  int trace_block_tokens = 512;
  std::optional<int> count;
  std::optional<double> requests_per_second;  // infinity sends all at once
  double speed = 1;
  double length_scale = 1;
  std::optional<int> input_tokens;
  std::optional<int> output_tokens;
  std::uint64_t seed = 0;

  double block_tokens() const { return trace_block_tokens * length_scale; }
};

/// In order of time, and never empty.
std::vector<Arrival> plan_arrivals(const WorkloadOptions& options);

}  // namespace cleave::replay

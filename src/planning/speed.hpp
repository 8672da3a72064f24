#pragma once

#include <cstdint>
#include <string_view>

#include "planning/layout.hpp"

// A roofline model, which gives upper bounds on speed: any piece of work takes as long as its bytes or its
// arithmetic, whichever is longer.
namespace cleave::planning {

/// One machine. All are alike.
struct Hardware {
  double memory_bytes_per_second = 100e9;
  double link_bytes_per_second = 10e9 / 8;  // in each direction
  double round_trip_microseconds = 100;
  double teraflops = 2;
};

enum class RankLayout : std::uint8_t {
  apart,        // each rank has a machine's memory and cores, and each replica or FFN rank a link
  first_shared  // the attention ranks and the first FFN rank are on one machine
};

enum class Limit : std::uint8_t {
  attention_memory,
  attention_arithmetic,
  expert_memory,
  expert_arithmetic,
  link_bandwidth,
  link_latency,
};

std::string_view name_of(Limit limit);

/// What each of some replicas runs, again and again.
struct Step {
  int replicas = 1;
  int sequences = 1;
  int tokens = 1;    // over all sequences
  int position = 0;  // of a token, on average
};

struct Rate {
  double tokens_per_second = 0;  // over all replicas
  Limit bottleneck = Limit::attention_memory;
};

/// With the best number of micro-batches, unless the settings fix one.
Rate estimate_rate(const Layout& layout, const Hardware& hardware, RankLayout rank_layout, const Step& step);

}  // namespace cleave::planning

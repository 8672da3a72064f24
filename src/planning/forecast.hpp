#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "planning/memory.hpp"
#include "planning/speed.hpp"

namespace cleave::planning {

/// The input of `cleave plan`.
struct Question {
  Workload workload;
  Hardware hardware;
  /// The memory of each machine. The first takes the attention ranks, and each takes one FFN rank. Without
  /// any, the layout is the flags' and every rank has a machine to itself.
  std::vector<std::int64_t> machines;
};

struct MachineUse {
  std::int64_t usable_bytes = 0;
  std::int64_t needed_bytes = 0;
  std::int64_t expert_limit_bytes = 0;  // 0 if it has room for an even share
};

struct Shortage {
  std::int64_t bytes = 0;
  /// The machine that is too small even without experts. No other machine can make up for that.
  std::optional<int> machine;
};

struct Speed {
  std::string name;
  Rate rate;
  double gain_from_another_machine = 0;  // of experts, as a fraction

  bool is_worth_a_machine() const { return gain_from_another_machine >= 0.05; }
};

/// Its answer.
struct Forecast {
  Layout layout;  // with even shares, if there is a shortage
  std::vector<MachineUse> machines;
  std::optional<Shortage> shortage;
  std::vector<Speed> speeds;  // none if there is a shortage
};

Forecast make_forecast(const ModelSizes& model, const ClusterOptions& options, const Question& question);

}  // namespace cleave::planning

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "planning/memory.hpp"

namespace cleave::planning {

struct Shortage {
  std::int64_t bytes = 0;
  /// The site that is too small even without the FFN ranks' experts.
  std::optional<Site> site;
};

/// A layout whose experts are divided to suit the machines.
struct Fit {
  Layout layout;  // with even shares, if there is a shortage
  Workload workload;
  std::optional<Shortage> shortage;
};

/// The operating system keeps a twentieth.
constexpr std::int64_t usable_bytes(const Processor& processor) {
  return processor.memory_bytes - processor.memory_bytes / 20;
}

/// Small whole numbers in about the proportion of `speeds`, so that a measurement's noise changes nothing.
std::vector<int> shares_for(std::span<const double> speeds);

/// Gives each FFN rank experts in proportion to its bandwidth, as far as its memory allows. One that has no
/// room for any is left out.
Fit fit_experts(const std::shared_ptr<const ModelSizes>& model, Arrangement arrangement,
                const std::vector<Machine>& machines, const Workload& workload);

}  // namespace cleave::planning

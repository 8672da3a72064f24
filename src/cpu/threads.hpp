#pragma once

#include <memory>
#include <vector>

#include "base/numa.hpp"

namespace cleave::cpu {

/// The threads that a CPU Device runs on.
struct Threads {
  /// A thread for each of these cores. The caller is one of the first node's.
  std::vector<NumaNode> nodes;
  /// Null leaves threads and memory to the system.
  std::shared_ptr<NumaBinder> binder;
  /// Unless 0, work is cut as for so many threads, and timed. See Device::take_job_times.
  int projected = 0;

  static Threads anywhere(int count) { return {{{0, count}}}; }
};

}  // namespace cleave::cpu

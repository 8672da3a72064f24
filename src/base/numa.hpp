#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace cleave::inline base {

/// Some of a NUMA node's cores.
struct NumaNode {
  int index = 0;  // as the system numbers it
  int cores = 0;

  bool operator==(const NumaNode&) const = default;
};

inline int count_cores(std::span<const NumaNode> nodes) {
  int cores = 0;
  for (const NumaNode& node : nodes) cores += node.cores;
  return cores;
}

/// The physical cores in our affinity mask, by node in ascending order. Those of a node without memory count
/// towards one nearby.
std::vector<NumaNode> usable_numa_nodes();

/// Puts threads and memory on NUMA nodes. That only gains speed, and containers often forbid it, so a failure
/// is a warning.
class NumaBinder {
 public:
  virtual ~NumaBinder() = default;

  /// Binds the calling thread, and those that it starts later, to a node's usable cores.
  virtual void bind_thread(int node) = 0;
  /// Untouched pages will come from these nodes in turn, while they have any free.
  virtual void bind_memory(std::span<std::byte> memory, std::span<const NumaNode> nodes) = 0;
};

/// For the nodes that the calling thread may use now.
std::unique_ptr<NumaBinder> make_numa_binder();

}  // namespace cleave::inline base

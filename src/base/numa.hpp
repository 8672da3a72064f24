#pragma once

#include <vector>

namespace cleave::inline base {

struct NumaNode {
  int index = 0;  // as the system numbers it
  int cores = 0;  // hardware threads that we may run on

  bool operator==(const NumaNode&) const = default;
};

/// The nodes with a core in our affinity mask, by rising index. Memory that has no cores of its own is left
/// out.
std::vector<NumaNode> usable_numa_nodes();

/// Keeps the calling thread, and those that it starts later, on the usable cores of a node. Their memory
/// comes from that node for as long as it has any.
void bind_to_numa_node(int index);

}  // namespace cleave::inline base

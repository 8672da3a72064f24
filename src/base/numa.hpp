#pragma once

#include <vector>

namespace cleave::inline base {

struct NumaNode {
  int index = 0;  // as the system numbers it
  int cores = 0;  // hardware threads that we may run on

  bool operator==(const NumaNode&) const = default;
};

/// The nodes with a core in our affinity mask, by ascending index. Memory-only nodes are left out.
std::vector<NumaNode> usable_numa_nodes();

/// Binds the calling thread, and those that it starts later, to a node's usable cores. Their memory comes
/// from that node while it has any free.
void bind_to_numa_node(int index);

}  // namespace cleave::inline base

#include "base/numa.hpp"

#include <map>
#include <memory>

#include <hwloc.h>

#include "base/error.hpp"
#include "base/log.hpp"

namespace cleave::inline base {
namespace {

using Topology = std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)>;
using Bitmap = std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)>;

Bitmap empty_bitmap() { return {hwloc_bitmap_alloc(), hwloc_bitmap_free}; }

Topology read_topology() {
  hwloc_topology_t handle = nullptr;
  if (hwloc_topology_init(&handle) != 0) throw Error("cannot start hwloc: {}", errno_text());
  Topology topology(handle, hwloc_topology_destroy);
  if (hwloc_topology_load(handle) != 0) throw Error("cannot read this host's NUMA nodes: {}", errno_text());
  return topology;
}

/// A memory-only node (HBM, CXL) lists its neighbour's cores, so each core goes to the lowest-numbered node.
std::map<int, Bitmap> usable_cores_by_node(hwloc_topology_t topology) {
  const Bitmap unclaimed = empty_bitmap();
  if (hwloc_get_cpubind(topology, unclaimed.get(), HWLOC_CPUBIND_THREAD) != 0)
    hwloc_bitmap_fill(unclaimed.get());

  std::map<int, Bitmap> nodes;
  const hwloc_const_nodeset_t all = hwloc_topology_get_topology_nodeset(topology);
  for (int index = hwloc_bitmap_first(all); index >= 0; index = hwloc_bitmap_next(all, index)) {
    Bitmap cores = empty_bitmap();
    hwloc_bitmap_and(cores.get(), hwloc_get_numanode_obj_by_os_index(topology, index)->cpuset,
                     unclaimed.get());
    hwloc_bitmap_andnot(unclaimed.get(), unclaimed.get(), cores.get());
    if (hwloc_bitmap_iszero(cores.get()) == 0) nodes.emplace(index, std::move(cores));
  }
  return nodes;
}

}  // namespace

std::vector<NumaNode> usable_numa_nodes() {
  std::vector<NumaNode> nodes;
  for (const auto& [index, cores] : usable_cores_by_node(read_topology().get())) {
    nodes.push_back({index, hwloc_bitmap_weight(cores.get())});
  }
  return nodes;
}

void bind_to_numa_node(int index) {
  const Topology topology = read_topology();
  const std::map<int, Bitmap> nodes = usable_cores_by_node(topology.get());
  if (!nodes.contains(index)) throw Error("this process may use no core of NUMA node {}", index);
  if (hwloc_set_cpubind(topology.get(), nodes.at(index).get(), HWLOC_CPUBIND_THREAD) != 0) {
    throw Error("cannot bind to the cores of NUMA node {}: {}", index, errno_text());
  }
  // Without HWLOC_MEMBIND_STRICT this is a preference. Containers often forbid it, at little cost: by default
  // a page comes from the node that first touches it.
  if (hwloc_set_membind(topology.get(), hwloc_get_numanode_obj_by_os_index(topology.get(), index)->nodeset,
                        HWLOC_MEMBIND_BIND, HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET) != 0) {
    log::warning("cannot prefer the memory of NUMA node {}: {}", index, errno_text());
  }
}

}  // namespace cleave::inline base

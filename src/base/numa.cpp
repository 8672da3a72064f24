#include "base/numa.hpp"

#include <atomic>
#include <map>

#include <hwloc.h>

#include "base/error.hpp"
#include "base/log.hpp"

namespace cleave::inline base {
namespace {

using Topology = std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)>;

struct Bitmap : std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> {
  Bitmap() : unique_ptr(hwloc_bitmap_alloc(), hwloc_bitmap_free) {}
};

Topology read_topology() {
  hwloc_topology_t handle = nullptr;
  if (hwloc_topology_init(&handle) != 0) throw Error("cannot start hwloc: {}", errno_text());
  Topology topology(handle, hwloc_topology_destroy);
  if (hwloc_topology_load(handle) != 0) throw Error("cannot read this host's NUMA nodes: {}", errno_text());
  return topology;
}

/// A processor's own node may have no memory, or none that our cgroup allows, so we look ever further out. Of
/// several, the lowest-numbered is ordinary RAM, and the others are HBM or CXL.
int nearest_node_with_memory(hwloc_topology_t topology, hwloc_obj_t processor) {
  const bool knows_sizes = hwloc_get_root_obj(topology)->total_memory > 0;
  for (hwloc_obj_t around = processor; around != nullptr; around = around->parent) {
    for (int node = hwloc_bitmap_first(around->nodeset); node >= 0;
         node = hwloc_bitmap_next(around->nodeset, node)) {
      if (!knows_sizes || hwloc_get_numanode_obj_by_os_index(topology, node)->attr->numanode.local_memory > 0)
        return node;
    }
  }
  throw Error("no NUMA node has memory that this process may use");
}

struct UsableCores {
  Bitmap hardware_threads;
  Bitmap cores;  // each as its first hardware thread
};

std::map<int, UsableCores> usable_cores_by_node(hwloc_topology_t topology) {
  const Bitmap allowed;
  if (hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_THREAD) != 0) hwloc_bitmap_fill(allowed.get());
  std::map<int, UsableCores> nodes;
  for (hwloc_obj_t processor = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PU, 0); processor != nullptr;
       processor = processor->next_cousin) {
    if (hwloc_bitmap_isset(allowed.get(), processor->os_index) == 0) continue;
    const hwloc_obj* core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, processor);
    const UsableCores& node = nodes[nearest_node_with_memory(topology, processor)];
    hwloc_bitmap_set(node.hardware_threads.get(), processor->os_index);
    hwloc_bitmap_set(node.cores.get(), hwloc_bitmap_first((core != nullptr ? core : processor)->cpuset));
  }
  return nodes;
}

class HwlocBinder final : public NumaBinder {
 public:
  void bind_thread(int node) override {
    const auto found = nodes_.find(node);
    if (found == nodes_.end()) return warn(node, "this process may use none of its cores");
    if (hwloc_set_cpubind(topology_.get(), found->second.hardware_threads.get(), HWLOC_CPUBIND_THREAD) != 0)
      warn(node, errno_text());
  }

  void bind_memory(std::span<std::byte> memory, std::span<const NumaNode> nodes) override {
    const Bitmap indices;
    for (const NumaNode& node : nodes) hwloc_bitmap_set(indices.get(), node.index);
    // Without HWLOC_MEMBIND_STRICT, a binding is a preference.
    if (hwloc_set_area_membind(topology_.get(), memory.data(), memory.size(), indices.get(),
                               nodes.size() > 1 ? HWLOC_MEMBIND_INTERLEAVE : HWLOC_MEMBIND_BIND,
                               HWLOC_MEMBIND_BYNODESET) != 0) {
      warn(nodes.front().index, errno_text() + "; a page will come from the node that first touches it");
    }
  }

 private:
  void warn(int node, const std::string& cause) {
    if (!has_warned_.exchange(true)) log::warning("cannot bind to NUMA node {}: {}", node, cause);
  }

  Topology topology_ = read_topology();
  std::map<int, UsableCores> nodes_ = usable_cores_by_node(topology_.get());
  std::atomic<bool> has_warned_ = false;
};

}  // namespace

std::vector<NumaNode> usable_numa_nodes() {
  std::vector<NumaNode> nodes;
  for (const auto& [index, usable] : usable_cores_by_node(read_topology().get()))
    nodes.push_back({index, hwloc_bitmap_weight(usable.cores.get())});
  return nodes;
}

std::unique_ptr<NumaBinder> make_numa_binder() { return std::make_unique<HwlocBinder>(); }

}  // namespace cleave::inline base

#include "base/numa.hpp"

#include <algorithm>
#include <atomic>
#include <climits>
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
  // Otherwise hwloc visits every processor, even those outside our affinity mask.
  hwloc_topology_set_flags(handle, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (hwloc_topology_load(handle) != 0) throw Error("cannot read this host's NUMA nodes: {}", errno_text());
  return topology;
}

/// Those around an object that have memory for us, in ascending order.
std::vector<int> nodes_with_memory(hwloc_topology_t topology, hwloc_obj_t object) {
  const bool knows_sizes = hwloc_get_root_obj(topology)->total_memory > 0;
  std::vector<int> nodes;
  for (int node = hwloc_bitmap_first(object->nodeset); node >= 0;
       node = hwloc_bitmap_next(object->nodeset, node)) {
    if (!knows_sizes || hwloc_get_numanode_obj_by_os_index(topology, node)->attr->numanode.local_memory > 0)
      nodes.push_back(node);
  }
  return nodes;
}

struct UsableCores {
  Bitmap hardware_threads;
  int cores = 0;

  void add(const Bitmap& core) {
    hwloc_bitmap_or(hardware_threads.get(), hardware_threads.get(), core.get());
    ++cores;
  }
};

/// For a core whose own node has no memory, or none that our cgroup allows: of the nodes in the smallest part
/// of the machine around it that has any, the one with the fewest cores. So cores stay in proportion to
/// bandwidth.
int adopting_node(hwloc_topology_t topology, hwloc_obj_t core, const std::map<int, UsableCores>& nodes) {
  for (hwloc_obj_t around = core->parent; around != nullptr; around = around->parent) {
    const std::vector<int> candidates = nodes_with_memory(topology, around);
    // A node that has no cores comes last, as it may be HBM or CXL.
    const auto cores_of = [&](int node) { return nodes.contains(node) ? nodes.at(node).cores : INT_MAX; };
    if (!candidates.empty()) return std::ranges::min(candidates, {}, cores_of);
  }
  throw Error("no NUMA node has memory that this process may use");
}

std::map<int, UsableCores> usable_cores_by_node(hwloc_topology_t topology) {
  const Bitmap allowed;
  if (hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_THREAD) != 0) hwloc_bitmap_fill(allowed.get());
  std::map<int, UsableCores> nodes;
  std::vector<std::pair<hwloc_obj_t, Bitmap>> orphans;
  for (hwloc_obj_t core =
           hwloc_get_obj_by_depth(topology, hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE), 0);
       core != nullptr; core = core->next_cousin) {
    Bitmap hardware_threads;
    hwloc_bitmap_and(hardware_threads.get(), core->cpuset, allowed.get());
    if (hwloc_bitmap_iszero(hardware_threads.get()) != 0) continue;
    if (const std::vector<int> own = nodes_with_memory(topology, core); own.empty()) {
      orphans.emplace_back(core, std::move(hardware_threads));
    } else {
      nodes[own.front()].add(hardware_threads);  // any others are HBM or CXL
    }
  }
  for (const auto& [core, hardware_threads] : orphans)
    nodes[adopting_node(topology, core, nodes)].add(hardware_threads);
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
    nodes.push_back({index, usable.cores});
  return nodes;
}

std::unique_ptr<NumaBinder> make_numa_binder() { return std::make_unique<HwlocBinder>(); }

}  // namespace cleave::inline base

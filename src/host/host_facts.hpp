#pragma once

#include <string>

#include "base/host.hpp"
#include "base/numa.hpp"
#include "planning/cluster_plan.hpp"
#include "transport/mailbox.hpp"
#include "transport/rdma.hpp"

namespace cleave::host {

/// Nothing is posted to `probe_socket`: a host that can connect to it knows that it is on this machine.
inline protocol::HostFacts facts_of_this_host(const transport::Mailbox& probe_socket,
                                              const protocol::InstructionSets& instruction_sets,
                                              std::vector<GpuFacts> gpus = {}) {
  protocol::HostFacts facts{host_name(),         planning::ClusterOptions::kLoopback,
                            probe_socket.name(), instruction_sets,
                            usable_cores(),      usable_numa_nodes()};
  facts.free_memory_bytes = available_memory_bytes();
  facts.gpus = std::move(gpus);
  facts.has_rdma = !transport::active_rdma_ports().empty();
  return facts;
}

}  // namespace cleave::host

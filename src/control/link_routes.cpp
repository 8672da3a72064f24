#include "control/link_routes.hpp"

#include "base/log.hpp"

namespace cleave::control {

using protocol::Transport;

std::optional<Transport> transport_between(const RankSlot& first, const RankSlot& second,
                                           const ClusterPlan& plan, const Membership& membership) {
  const std::optional<HostId> here = membership.machine_of(first);
  const std::optional<HostId> there = membership.machine_of(second);
  if (!here || !there || !membership.needs_link(first, second)) return std::nullopt;
  if (plan.transport == planning::TransportChoice::tls) return Transport::tls;
  const bool is_among_shards = first.role == second.role;
  if (is_among_shards && here == there) return Transport::shm;
  if (!is_among_shards && plan.has_fabric()) return Transport::nvshmem;
  if (plan.transport == planning::TransportChoice::ucx) return Transport::ucx;
  return here == there ? Transport::shm : Transport::tls;
}

const char* name_of(Transport transport) {
  switch (transport) {
    case Transport::shm: return "shm";
    case Transport::tls: return "tls";
    case Transport::ucx: return "ucx";
    case Transport::nvshmem: return "nvshmem";
  }
  return "";
}

// A host beside the front end may have joined over loopback, which is no use to other machines.
const std::string& ucx_ip_of(const RankSlot& slot, const Membership& membership) {
  return membership.machine_of(slot) == kOwnHost ? membership.hosts().at(kOwnHost).ip
                                                 : membership.host_of(slot).ip;
}

std::string tls_ip_of(const RankSlot& acceptor, const RankSlot& initiator, const Membership& membership) {
  if (membership.machine_of(acceptor) == membership.machine_of(initiator))
    return planning::ClusterOptions::kLoopback;
  return membership.machine_of(acceptor) == kOwnHost ? membership.host_of(initiator).front_end_ip
                                                     : membership.host_of(acceptor).ip;
}

void log_unused_rdma(HostId host, const ClusterPlan& plan, const Membership& membership) {
  if (plan.transport != planning::TransportChoice::automatic || !membership.hosts().at(host).has_rdma) return;
  for (const RankSlot& slot : membership.slots()) {
    if (slot.host != host) continue;
    for (const RankSlot& peer : membership.slots()) {
      if (!membership.host_of(peer).has_rdma ||
          transport_between(slot, peer, plan, membership) != Transport::tls)
        continue;
      return log::info(
          "{} and {} both have RDMA, but their rows go over TLS; on a network that you trust, "
          "--transport ucx uses RDMA, without encryption",
          membership.name_of(host), membership.name_of(peer.host.value_or(kOwnHost)));
    }
  }
}

}  // namespace cleave::control

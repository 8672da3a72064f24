#include "cluster/link_routes.hpp"

#include <array>

#include "base/log.hpp"

namespace cleave {

using protocol::Transport;

std::optional<Transport> transport_between(const Seat& first, const Seat& second, const ClusterPlan& plan,
                                           const Roster& roster) {
  const std::optional<HostId> here = roster.machine_of(first);
  const std::optional<HostId> there = roster.machine_of(second);
  if (!here || !there || !roster.needs_link(first, second)) return std::nullopt;
  if (plan.transport == TransportChoice::tls) return Transport::tls;
  if (first.role == second.role) return Transport::shm;  // a replica's ranks are on one host
  if (plan.transport == TransportChoice::nvshmem) return Transport::nvshmem;
  if (plan.transport == TransportChoice::ucx) return Transport::ucx;
  return here == there ? Transport::shm : Transport::tls;
}

const char* name_of(Transport transport) {
  return std::array{"shm", "tls", "ucx", "nvshmem"}.at(static_cast<std::size_t>(transport));
}

// A host beside the front end may have joined over loopback, which is no use to other machines.
const std::string& ucx_ip_of(const Seat& seat, const Roster& roster) {
  return roster.machine_of(seat) == kOwnHost ? roster.hosts.at(kOwnHost).ip : roster.host_of(seat).ip;
}

std::string tls_ip_of(const Seat& answerer, const Seat& asker, const Roster& roster) {
  if (roster.machine_of(answerer) == roster.machine_of(asker)) return ClusterOptions::kLoopback;
  return roster.machine_of(answerer) == kOwnHost ? roster.host_of(asker).front_end_ip
                                                 : roster.host_of(answerer).ip;
}

void mention_idle_rdma(HostId host, const ClusterPlan& plan, const Roster& roster) {
  if (plan.transport != TransportChoice::automatic || !roster.hosts.at(host).has_rdma) return;
  for (const Seat& seat : roster.seats) {
    if (seat.host != host) continue;
    for (const Seat& peer : roster.seats) {
      if (!roster.host_of(peer).has_rdma || transport_between(seat, peer, plan, roster) != Transport::tls)
        continue;
      return log::info(
          "{} and {} both have RDMA, but their rows go over TLS; on a network that you trust, "
          "--transport ucx uses RDMA, without encryption",
          roster.name_of(host), roster.name_of(peer.host.value_or(kOwnHost)));
    }
  }
}

}  // namespace cleave

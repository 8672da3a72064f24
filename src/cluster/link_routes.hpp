#pragma once

#include <optional>
#include <string>

#include "cluster/roster.hpp"

// What carries the link between two ranks, and at which addresses.
namespace cleave {

/// Nothing if the two need no link, or the machine of one is not known yet.
std::optional<protocol::Transport> transport_between(const Seat& first, const Seat& second,
                                                     const ClusterPlan& plan, const Roster& roster);
const char* name_of(protocol::Transport transport);

/// Where a rank listens if it uses UCX.
const std::string& ucx_ip_of(const Seat& seat, const Roster& roster);
/// Where the rank that answers on a TLS link listens for the one that asks.
std::string tls_ip_of(const Seat& answerer, const Seat& asker, const Roster& roster);

/// Says in the log if a host's links are TLS although they could be RDMA.
void mention_idle_rdma(HostId host, const ClusterPlan& plan, const Roster& roster);

}  // namespace cleave

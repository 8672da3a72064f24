#pragma once

#include <optional>
#include <string>

#include "control/membership.hpp"

// Which transport links two ranks, and at which addresses.
namespace cleave::control {

/// Nothing if the two need no link, or the machine of one is not known yet.
std::optional<protocol::Transport> transport_between(const RankSlot& first, const RankSlot& second,
                                                     const ClusterPlan& plan, const Membership& membership);
const char* name_of(protocol::Transport transport);

/// Where a rank listens if it uses UCX.
const std::string& ucx_ip_of(const RankSlot& slot, const Membership& membership);
/// Where the acceptor of a TLS link listens for its initiator.
std::string tls_ip_of(const RankSlot& acceptor, const RankSlot& initiator, const Membership& membership);

/// Says in the log if a host's links are TLS although they could be RDMA.
void log_unused_rdma(HostId host, const ClusterPlan& plan, const Membership& membership);

}  // namespace cleave::control

#pragma once

#include "cluster/front_end_link.hpp"
#include "transport/channel.hpp"

namespace cleave {

/// As in protocol::Links.
struct RankChannels {
  Channels exchange;
  Channels shards;
};

/// Tells the front end where this rank can be reached, and opens the links that it then names.
RankChannels open_links(FrontEndLink& front_end);

/// Reports that this rank has loaded, and when all have, sends a message there and back over each UCX link. A
/// firewall is then an error at the start, and not a request that hangs.
void probe_links(FrontEndLink& front_end, const Channels& exchange);

}  // namespace cleave

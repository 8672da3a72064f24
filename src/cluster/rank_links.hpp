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

}  // namespace cleave

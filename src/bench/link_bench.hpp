#pragma once

#include <optional>
#include <string>

#include "planning/hardware.hpp"

namespace cleave::bench {

/// One of the two is set.
struct LinkBenchOptions {
  std::optional<std::string> own_host;       // to listen at
  std::optional<std::string> peer_endpoint;  // to connect to
};

/// Times a TLS link, as ranks use it, to another process that calls this too. The listening end logs its
/// endpoint.
planning::Network measure_network(const LinkBenchOptions& options);

}  // namespace cleave::bench

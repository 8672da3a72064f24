#pragma once

#include "checkpoint/checkpoint.hpp"
#include "ranks/host_protocol.hpp"

namespace cleave {

/// One with no weights.
protocol::Fingerprint take_fingerprint(const Config& config);
/// Reads a few bytes of up to a thousand tensors, spread over the shards that `checkpoint` has.
protocol::Fingerprint take_fingerprint(const Config& config, const Checkpoint& checkpoint);

/// Throws, naming the first difference, unless a joining host's fingerprint is of the front end's model.
void check_fingerprint(const protocol::Fingerprint& theirs, const Config& config,
                       const Checkpoint& checkpoint);

}  // namespace cleave

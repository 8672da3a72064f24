#pragma once

#include "checkpoint/checkpoint.hpp"
#include "protocol/host_messages.hpp"

namespace cleave::host {

/// One with no weights.
protocol::Fingerprint take_fingerprint(const checkpoint::Config& config);
/// Reads a few bytes of up to a thousand tensors, spread over the shards that `checkpoint` has.
protocol::Fingerprint take_fingerprint(const checkpoint::Config& config,
                                       const checkpoint::Checkpoint& checkpoint);

/// Throws, naming the first difference, unless a joining host's fingerprint is of the front end's model.
/// Without a `checkpoint`, the weights are left to the hashes of the ranks.
void check_fingerprint(const protocol::Fingerprint& theirs, const protocol::ModelSource& model,
                       const checkpoint::Checkpoint* checkpoint);

/// Notes in `model` what its folder holds now. `config` is the one that has been read from it.
void pin_files(protocol::ModelSource& model, const checkpoint::Config& config);
/// Throws, naming the file, unless it is the config that was pinned.
checkpoint::Config read_pinned_config(const protocol::ModelSource& model);

}  // namespace cleave::host

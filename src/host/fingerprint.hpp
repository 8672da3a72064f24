#pragma once

#include "checkpoint/checkpoint.hpp"
#include "protocol/host_messages.hpp"

namespace cleave::host {

/// A fingerprint of the config alone.
protocol::Fingerprint take_fingerprint(const checkpoint::Config& config);
/// Adds digests of a few bytes of up to 1,024 tensors, spread over the shards that `checkpoint` has.
protocol::Fingerprint take_fingerprint(const checkpoint::Config& config,
                                       const checkpoint::Checkpoint& checkpoint);

/// Throws, naming the first difference, unless a joining host's fingerprint matches the front end's model.
/// Without a `checkpoint` only the config is compared; the ranks' hashes check the weights later.
void check_fingerprint(const protocol::Fingerprint& theirs, const protocol::ModelSource& model,
                       const checkpoint::Checkpoint* checkpoint);

/// Records the config and the shards' file stamps in `model`, so that later changes on disk are detected.
void pin_files(protocol::ModelSource& model, const checkpoint::Config& config);
/// Reads the config again, and throws if it differs from the pinned one.
checkpoint::Config read_pinned_config(const protocol::ModelSource& model);

}  // namespace cleave::host

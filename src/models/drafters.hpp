#pragma once

#include <memory>

#include "models/decoder.hpp"

namespace cleave::models {

/// Its `catch_up` pass takes the target's outputs, each with the token that follows it, and fills its cache.
/// MTP's outputs of that pass are its first drafts, and each `draft` pass goes on from the outputs of the
/// last. DSpark's one `draft` pass takes a new block of tokens for each sequence.
std::unique_ptr<const Model> load_drafter(const DecoderSpec& spec, const DrafterSpec& drafter,
                                          const layers::WeightLoader& loader, const Embeddings& embeddings);

}  // namespace cleave::models

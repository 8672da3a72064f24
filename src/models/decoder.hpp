#pragma once

#include <memory>

#include "models/decoder_spec.hpp"
#include "models/model.hpp"

namespace cleave::models {

/// The attention rank's part of a decoder.
std::unique_ptr<const Model> load_decoder(const DecoderSpec& spec, const layers::WeightLoader& loader);

/// "model.layers.N.".
std::string layer_prefix(int layer);

}  // namespace cleave::models

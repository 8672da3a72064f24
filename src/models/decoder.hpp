#pragma once

#include <memory>

#include "models/decoder_spec.hpp"
#include "models/model.hpp"

namespace cleave {

/// The attention rank's part of a decoder.
std::unique_ptr<const Model> load_decoder(const DecoderSpec& spec, const WeightLoader& loader);

/// "model.layers.N.".
std::string layer_prefix(int layer);

}  // namespace cleave

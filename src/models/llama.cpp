#include "models/families.hpp"

namespace cleave::models {

DecoderSpec read_llama(const checkpoint::Config& config) {
  DecoderSpec spec = DecoderSpec::read(config, {});
  spec.grouped_query().bias = config.flag("attention_bias", false);
  spec.dense_bias = config.flag("mlp_bias", false);
  return spec;
}

}  // namespace cleave::models

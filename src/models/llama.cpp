#include "models/families.hpp"

namespace cleave::models {

DecoderSpec read_llama(const Config& config) {
  DecoderReader reader(config, {});
  layers::GroupedQuerySpec attention = reader.read_gqa();
  attention.bias = config.flag("attention_bias", false);
  reader.dense.bias = config.flag("mlp_bias", false);
  return reader.repeat({attention, reader.dense});
}

}  // namespace cleave::models

#pragma once

#include "models/decoder_reader.hpp"

// A model family is one function from its config.json to a DecoderSpec.
namespace cleave::models {

DecoderSpec read_deepseek_v2(const Config& config);
DecoderSpec read_deepseek_v3(const Config& config);
DecoderSpec read_deepseek_v32(const Config& config);
DecoderSpec read_deepseek_v4(const Config& config);
DecoderSpec read_glm5_next(const Config& config);
DecoderSpec read_glm_moe_dsa(const Config& config);
DecoderSpec read_granite_moe(const Config& config);
DecoderSpec read_llama(const Config& config);
DecoderSpec read_mixtral(const Config& config);
DecoderSpec read_olmoe(const Config& config);
DecoderSpec read_qwen3_moe(const Config& config);
DecoderSpec read_qwen3_5_moe(const Config& config);
DecoderSpec read_qwen4_exp(const Config& config);

}  // namespace cleave::models

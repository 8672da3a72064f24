#include "models/registry.hpp"

#include <algorithm>
#include <array>

#include "checkpoint/quantization_config.hpp"
#include "models/families.hpp"

namespace cleave::models {
namespace {

struct Family {
  std::string_view model_type;
  std::string_view class_name;
  DecoderSpec (*read)(const Config&);
};

constexpr std::array kFamilies = {
    Family{"deepseek_v2", "DeepseekV2ForCausalLM", read_deepseek_v2},
    Family{"deepseek_v3", "DeepseekV3ForCausalLM", read_deepseek_v3},
    Family{"deepseek_v32", "DeepseekV32ForCausalLM", read_deepseek_v32},
    Family{"deepseek_v4", "DeepseekV4ForCausalLM", read_deepseek_v4},
    Family{"granitemoe", "GraniteMoeForCausalLM", read_granite_moe},
    Family{"llama", "LlamaForCausalLM", read_llama},
    Family{"mixtral", "MixtralForCausalLM", read_mixtral},
    Family{"olmoe", "OlmoeForCausalLM", read_olmoe},
    Family{"qwen3_moe", "Qwen3MoeForCausalLM", read_qwen3_moe},
};

struct Option {
  std::string_view key;
  std::string_view neutral = "null";
};

/// Options that change the maths of some model. One that the family has not read must be neutral.
constexpr auto kMathsOptions = std::to_array<Option>({
    {"compression_config"},
    {"quantization"},
    {"is_causal", "true"},
    {"attention_bias", "false"},
    {"qkv_bias", "false"},
    {"mlp_bias", "false"},
    {"lm_head_bias", "false"},
    {"sliding_window"},
    {"use_sliding_window", "false"},
    {"attention_chunk_size"},
    {"dual_chunk_attention_config"},
    {"clip_qkv"},
    {"use_qk_norm", "false"},
    {"qk_layernorm", "false"},
    {"attn_logit_softcapping"},
    {"final_logit_softcapping"},
    {"query_pre_attn_scalar"},
    {"attention_multiplier"},
    {"embedding_multiplier", "1"},
    {"residual_multiplier", "1"},
    {"logits_scaling", "1"},
    {"logit_scale", "1"},
    {"hidden_activation", R"("silu")"},
    {"swiglu_limit"},
    {"rope_interleaved", "false"},
    {"rope_interleave", "false"},
    {"rotary_pct", "1"},
    {"no_rope_layers"},
    {"alibi", "false"},
    {"position_embedding_type", R"("rope")"},
    {"norm_topk_prob", "true"},
    {"scoring_func", R"("softmax")"},
    {"routed_scaling_factor", "1"},
    {"n_group", "1"},
    {"n_shared_experts", "0"},
    {"shared_intermediate_size", "0"},
    {"shared_expert_intermediate_size", "0"},
    {"first_k_dense_replace", "0"},
    {"mlp_only_layers", "[]"},
    {"decoder_sparse_step", "1"},
    {"use_parallel_residual", "false"},
});

/// Keys for training, bookkeeping or other programs.
constexpr auto kInertKeys = std::to_array<std::string_view>({
    "attention_dropout",
    "auto_map",
    "aux_loss_alpha",
    "bos_token_id",
    "dtype",
    "eos_token_id",
    "ep_size",
    "initializer_range",
    "is_llama_config",
    "max_window_layers",
    "num_mtp_layers",
    "num_nextn_predict_layers",
    "output_router_logits",
    "pad_token_id",
    "pretraining_tp",
    "router_aux_loss_coef",
    "router_jitter_noise",
    "seq_aux",
    "torch_dtype",
    "transformers.js_config",
    "transformers_version",
    "use_cache",
});

const Family& find_family(const Config& config) {
  const std::string model_type = config.text("model_type", "");
  const std::vector<std::string> classes = config.texts("architectures");
  std::string known;
  for (const Family& family : kFamilies) {
    const bool listed = std::ranges::count(classes, family.class_name) > 0;
    if (model_type == family.model_type && !listed && !classes.empty()) {
      throw config.error("architectures",
                         fmt::format("Cleave runs {} only as {}", model_type, family.class_name));
    }
    if (model_type == family.model_type || (model_type.empty() && listed)) return family;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.model_type);
  }
  throw config.error("model_type", fmt::format("Cleave does not know the architecture {}; it runs {}",
                                               classes.empty() ? "of this model" : classes.front(), known));
}

void refuse_other_maths(const Config& config, const DecoderSpec& spec) {
  for (const std::string& key : config.unread_keys()) {
    const auto* option = std::ranges::find(kMathsOptions, key, &Option::key);
    if (option != kMathsOptions.end()) config.refuse(key, option->neutral);
  }
  // A family that has not read `layer_types` has the same attention in every layer.
  if (std::ranges::count(config.unread_keys(), "layer_types") == 0) return;
  const auto* attention = std::get_if<layers::GroupedQuerySpec>(&spec.layers.front().attention);
  const bool has_window = attention != nullptr && attention->window > 0;
  const std::string every_layer = has_window ? "sliding_attention" : "full_attention";
  for (const std::string& type : config.texts("layer_types")) {
    if (type != every_layer)
      throw config.error("layer_types", "every layer of this model has " + every_layer);
  }
}

}  // namespace

std::unique_ptr<const Architecture> read_architecture(const Config& config,
                                                      const SpeculationOptions& speculation) {
  checkpoint::read_quantization(config);  // only to refuse a scheme that we cannot read
  DecoderSpec spec = find_family(config).read(config);
  refuse_other_maths(config, spec);
  if (speculation.loads_drafter && spec.read_drafter != nullptr)
    spec.drafter = spec.read_drafter(config, spec);
  return std::make_unique<Architecture>(std::move(spec), speculation.max_tokens());
}

std::vector<std::string> unknown_keys(const Config& config) {
  std::vector<std::string> keys = config.unread_keys();
  std::erase_if(keys, [](const std::string& key) {
    return key.starts_with('_') || key.starts_with("dspark_") || std::ranges::count(kInertKeys, key) > 0;
  });
  return keys;
}

}  // namespace cleave::models

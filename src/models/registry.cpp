#include "models/registry.hpp"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/format.h>

#include "checkpoint/quantization_config.hpp"
#include "models/families.hpp"

namespace cleave::models {
namespace {

struct Family {
  std::string_view model_type;
  std::string_view class_name;  // before "ForCausalLM", or a multimodal wrapper's "ForConditionalGeneration"
  DecoderSpec (*read)(const Config&);

  bool is_among(const std::vector<std::string>& classes) const {
    return std::ranges::any_of(classes, [&](std::string_view name) {
      const std::string_view task = name.substr(std::min(class_name.size(), name.size()));
      return name.starts_with(class_name) && (task == "ForCausalLM" || task == "ForConditionalGeneration");
    });
  }
};

constexpr std::array kFamilies = {
    Family{"deepseek_v2", "DeepseekV2", read_deepseek_v2},
    Family{"deepseek_v3", "DeepseekV3", read_deepseek_v3},
    Family{"deepseek_v32", "DeepseekV32", read_deepseek_v32},
    Family{"deepseek_v4", "DeepseekV4", read_deepseek_v4},
    Family{"glm5_next", "Glm5Next", read_glm5_next},
    Family{"glm_moe_dsa", "GlmMoeDsa", read_glm_moe_dsa},
    Family{"granitemoe", "GraniteMoe", read_granite_moe},
    Family{"kimi_k2", "DeepseekV3", read_deepseek_v3},
    Family{"kimi_k25", "KimiK25", read_deepseek_v3},
    Family{"kimi_k25", "Kimi_K25", read_deepseek_v3},  // as transformers saves it
    Family{"llama", "Llama", read_llama},
    Family{"mixtral", "Mixtral", read_mixtral},
    Family{"olmoe", "Olmoe", read_olmoe},
    Family{"qwen3_5_moe", "Qwen3_5Moe", read_qwen3_5_moe},
    Family{"qwen3_moe", "Qwen3Moe", read_qwen3_moe},
    Family{"qwen4_exp", "Qwen4Exp", read_qwen4_exp},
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
    // Older releases of transformers write these into every section of a config.
    "add_cross_attention",
    "chunk_size_feed_forward",
    "diversity_penalty",
    "do_sample",
    "early_stopping",
    "encoder_no_repeat_ngram_size",
    "id2label",
    "is_decoder",
    "is_encoder_decoder",
    "label2id",
    "length_penalty",
    "max_length",
    "min_length",
    "no_repeat_ngram_size",
    "num_beam_groups",
    "num_beams",
    "num_return_sequences",
    "output_attentions",
    "output_hidden_states",
    "output_scores",
    "pruned_heads",
    "remove_invalid_values",
    "repetition_penalty",
    "return_dict",
    "return_dict_in_generate",
    "temperature",
    "tf_legacy_loss",
    "tie_encoder_decoder",
    "top_k",
    "top_p",
    "torchscript",
    "typical_p",
    "use_bfloat16",
});

/// Under a `model_type` that we do not know, `architectures` decides.
const Family& find_family(const Config& config) {
  std::string model_type = config.text("model_type", "");
  if (model_type.ends_with("_text")) model_type.erase(model_type.rfind('_'));  // saved without its wrapper
  const std::vector<std::string> classes = config.texts("architectures");
  const auto* named = std::ranges::find(kFamilies, model_type, &Family::model_type);
  std::set<std::string_view> known;
  for (const Family& family : kFamilies) {
    const bool has_type = family.model_type == model_type;
    if (classes.empty() ? has_type : family.is_among(classes) && (has_type || named == kFamilies.end()))
      return family;
    known.insert(family.model_type);
  }
  if (named != kFamilies.end()) {
    throw config.error("architectures",
                       fmt::format("Cleave runs {} only as {}ForCausalLM", model_type, named->class_name));
  }
  throw config.error(
      "model_type", fmt::format("Cleave does not know the architecture {}; it runs {}",
                                classes.empty() ? "of this model" : classes.front(), fmt::join(known, ", ")));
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
    return key.starts_with('_') || key.starts_with("dspark_") || key.starts_with("mtp") ||
           std::ranges::count(kInertKeys, key) > 0;
  });
  return keys;
}

}  // namespace cleave::models

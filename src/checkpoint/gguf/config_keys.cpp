// From each architecture's keys back to its family's config.json. What a file does not state is as llama.cpp
// has it, and so is spelled out here, since transformers' defaults differ.

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/format.h>

#include "checkpoint/gguf/key_translator.hpp"

namespace cleave::checkpoint {
namespace {

void translate_rope_scaling(KeyTranslator& model) {
  const Config& keys = model.keys;
  const std::string type = keys.text("rope.scaling.type", "linear");
  const double factor = keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 0));
  if (type != "none" && type != "linear" && type != "yarn")
    throw keys.error("rope.scaling.type", "Cleave implements only none, linear and yarn");
  Json yarn;
  model.copy({{"rope.scaling.original_context_length", "original_max_position_embeddings", ""},
              {"rope.scaling.yarn_attn_factor", "attention_factor", ""},
              {"rope.scaling.yarn_beta_fast", "beta_fast", ""},
              {"rope.scaling.yarn_beta_slow", "beta_slow", ""},
              {"rope.scaling.yarn_truncate", "truncate", ""}},
             yarn);
  // The converter drops `mscale`, which equals `mscale_all_dim` in every published config.
  if (const double tenth = keys.number("rope.scaling.yarn_log_multiplier", 0); tenth != 0)
    yarn["mscale"] = yarn["mscale_all_dim"] = 10 * tenth;
  if (type == "none" || factor == 0) return;
  Json& scaling = model.config["rope_scaling"] = type == "yarn" ? yarn : Json();
  scaling["rope_type"] = type;
  scaling["factor"] = factor;
}

void translate_common(KeyTranslator& model) {
  model.copy({{"context_length", "max_position_embeddings"},
              {"embedding_length", "hidden_size"},
              {"feed_forward_length", "intermediate_size", ""},
              {"attention.head_count", "num_attention_heads"},
              {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
              {"rope.freq_base", "rope_theta", "10000"}});
  translate_rope_scaling(model);
  Json& config = model.config;
  config["num_hidden_layers"] = model.outline.layers;
  config["vocab_size"] = model.files.find("token_embd.weight")->shape.front();
  config["tie_word_embeddings"] = model.files.find("output.weight") == nullptr;
  if (model.outline.has_mtp) config["num_nextn_predict_layers"] = 1;
  if (model.has_tensor("attn_output.bias")) config["attention_bias"] = true;
  // These follow from the tensors, or concern images and embeddings.
  model.keys.ignore({"block_count", "nextn_predict_layers", "vocab_size", "vocab_size_unpadded",
                     "embedding_length_out", "rope.dimension_sections", "rope.scaling.finetuned"});
}

/// Returns the size of a head.
int translate_gqa(KeyTranslator& model, bool has_partial_rope = false) {
  const int heads = model.size("attention.head_count");
  const int head_dim = model.keys.size("attention.key_length", model.size("embedding_length") / heads);
  model.config["head_dim"] = head_dim;
  model.copy({{"attention.head_count_kv", "num_key_value_heads", std::to_string(heads)}});
  model.keys.refuse("attention.value_length", std::to_string(head_dim));
  if (has_partial_rope) {
    model.config["partial_rotary_factor"] =
        1.0 * model.keys.size("rope.dimension_count", head_dim) / std::max(head_dim, 1);
  } else {
    model.keys.refuse("rope.dimension_count", std::to_string(head_dim));
  }
  return head_dim;
}

void translate_experts(KeyTranslator& model) {
  model.copy({{"expert_count", "num_local_experts"}, {"expert_used_count", "num_experts_per_tok"}});
}

const char* translate_llama(KeyTranslator& model) {
  translate_gqa(model);
  if (model.files.find("rope_freqs.weight") != nullptr) model.config["rope_freqs"] = true;
  if (model.has_tensor("ffn_down.bias")) model.config["mlp_bias"] = true;
  model.keys.ignore({"expert_used_count"});
  if (model.keys.number("expert_count", 0) == 0) return "llama";
  translate_experts(model);
  return "mixtral";
}

const char* translate_granite_moe(KeyTranslator& model) {
  const int head_dim = translate_gqa(model);
  translate_experts(model);
  model.config["attention_multiplier"] = 1 / std::sqrt(std::max(head_dim, 1));
  model.copy({{"attention.scale", "attention_multiplier", ""},
              {"embedding_scale", "embedding_multiplier", "1"},
              {"residual_scale", "residual_multiplier", "1"},
              {"logit_scale", "logits_scaling"}});
  return "granitemoe";
}

const char* translate_olmoe(KeyTranslator& model) {
  translate_gqa(model);
  translate_experts(model);
  model.copy({{"expert_weights_norm", "norm_topk_prob", "false"}});
  return "olmoe";
}

void translate_qwen_experts(KeyTranslator& model) {
  translate_experts(model);
  model.copy({{"expert_weights_norm", "norm_topk_prob", "true"}});
  model.config["moe_intermediate_size"] =
      model.keys.has("expert_feed_forward_length")
          ? model.size("expert_feed_forward_length")
          : model.size("feed_forward_length") / model.size("expert_used_count");
}

const char* translate_qwen3_moe(KeyTranslator& model) {
  translate_gqa(model);
  translate_qwen_experts(model);
  return "qwen3_moe";
}

const char* translate_qwen3_5_moe(KeyTranslator& model) {
  translate_gqa(model, /*has_partial_rope=*/true);
  translate_qwen_experts(model);
  model.copy({{"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
              {"ssm.conv_kernel", "linear_conv_kernel_dim"},
              {"ssm.state_size", "linear_key_head_dim"},
              {"ssm.group_count", "linear_num_key_heads"},
              {"ssm.time_step_rank", "linear_num_value_heads"},
              {"full_attention_interval", "full_attention_interval", "4"}});
  model.config["linear_value_head_dim"] = model.size("ssm.inner_size") / model.size("ssm.time_step_rank");
  model.copy_layer_kinds({"attention.recurrent_layers", "layer_types", ""}, "full_attention",
                         "linear_attention");
  return "qwen3_5_moe";
}

void translate_ngrams(KeyTranslator& model) {
  const Config& keys = model.keys;
  const std::vector<int> layers = keys.integers("ple.layers");
  if (layers.empty()) return;
  if (layers.size() > 1 || layers.front() < 0 || layers.front() >= model.outline.layers)
    throw keys.error("ple.layers", fmt::format("it must name one of the {} layers", model.outline.layers));
  if (model.files.find("per_layer_token_embd.weight") == nullptr) {
    throw keys.error("ple.layers",
                     "the file lacks their table, per_layer_token_embd.weight; convert it without --no-ple");
  }
  const std::vector<int> head_rows = keys.integers("ple.head_vocab_sizes");
  if (head_rows.empty()) throw keys.error("ple.head_vocab_sizes", "the n-grams need it");
  model.copy({{"ple.ngram_size", "ngram_size"},
              {"ple.heads_per_ngram", "heads_per_ngram"},
              {"ple.conv_kernel", "ple_conv_kernel_size"},
              {"ple.eos_token_id", "eos_token_id"}});
  model.config.update({{"ple_layer_ids", Json::array({layers.front() + 1})},
                       {"ple_embed_dim", model.size("embedding_length_per_layer_input") * head_rows.size()},
                       {"ngram_vocab_size_base", head_rows.front()},
                       {"make_ngram_vocab_size_divisible_by", 1}});
  keys.ignore(
      {"ple.layer_multipliers", "ple.head_offsets", "ple.image_token_id"});  // two are read as tensors
}

const char* translate_qwen4_exp(KeyTranslator& model) {
  translate_qwen3_5_moe(model);
  model.copy({{"hyper_connection.count", "hc_count"},
              {"hyper_connection.low_rank", "hc_lowrank"},
              {"attention.indexer.head_count", "indexer_n_heads"},
              {"attention.indexer.key_length", "indexer_head_dim"},
              {"attention.indexer.top_k", "indexer_budget"}});
  model.config["output_gate_type"] = "sigmoid";
  // A ratio of 0 says nothing: some converters write it for the sparse layers too.
  for (const int ratio : model.keys.integers("attention.compress_ratios")) {
    if (ratio != 0 && model.config.emplace("indexer_compress_ratio", ratio).first.value() != ratio)
      throw model.keys.error("attention.compress_ratios", "Cleave needs one ratio for all sparse layers");
  }
  translate_ngrams(model);
  return "qwen4_exp";
}

/// `gating` is llama.cpp's number for the family's scoring function.
void translate_deepseek_experts(KeyTranslator& model, int gating) {
  translate_experts(model);
  model.keys.refuse("expert_gating_func", std::to_string(gating));
  model.copy({{"expert_feed_forward_length", "moe_intermediate_size"},
              {"expert_shared_count", "n_shared_experts"},
              {"expert_weights_scale", "routed_scaling_factor", "1"},
              {"expert_weights_norm", "norm_topk_prob", "false"}});
}

void translate_mla(KeyTranslator& model, int gating) {
  translate_deepseek_experts(model, gating);
  model.copy({{"leading_dense_block_count", "first_k_dense_replace", "0"},
              {"expert_group_count", "n_group", "1"},
              {"expert_group_used_count", "topk_group", "1"},
              {"attention.q_lora_rank", "q_lora_rank", "null"},
              {"attention.kv_lora_rank", "kv_lora_rank"},
              {"rope.dimension_count", "qk_rope_head_dim"}});
  // Since kv_b_proj has been split, the plain keys describe the absorbed form, with its one KV head.
  const bool is_split = model.keys.has("attention.key_length_mla");
  model.config["qk_nope_head_dim"] =
      model.size(is_split ? "attention.key_length_mla" : "attention.key_length") -
      model.keys.number("rope.dimension_count", 0);
  model.config["v_head_dim"] = model.size(is_split ? "attention.value_length_mla" : "attention.value_length");
  model.keys.ignore({"attention.head_count_kv", "attention.key_length", "attention.value_length"});
}

constexpr int kSoftmaxGating = 1;
constexpr int kSigmoidGating = 2;
constexpr int kSqrtSoftplusGating = 4;

/// Converters before late 2025 dropped a few keys. These shapes tell the published models that had them.
void restore_dropped_keys(KeyTranslator& model) {
  Json& config = model.config;
  const auto has_shape = [&](int hidden_size, int experts) {
    return config["hidden_size"] == hidden_size && config["num_local_experts"] == experts;
  };
  if (!model.keys.has("expert_group_count")) {
    if (has_shape(5120, 160)) config.update({{"n_group", 8}, {"topk_group", 3}});  // DeepSeek-V2
    if (has_shape(7168, 256)) config.update({{"n_group", 8}, {"topk_group", 4}});  // V3 and R1
  }
  if (has_shape(7168, 384) && config.contains("rope_scaling"))
    config["rope_scaling"].emplace("beta_fast", 1);  // Kimi K2
}

const char* translate_deepseek2(KeyTranslator& model) {
  const int implied = model.has_tensor("exp_probs_b.bias") ? kSigmoidGating : kSoftmaxGating;
  const bool is_v2 = model.keys.number("expert_gating_func", implied) == kSoftmaxGating;
  translate_mla(model, is_v2 ? kSoftmaxGating : kSigmoidGating);
  restore_dropped_keys(model);
  if (is_v2) model.config["topk_method"] = "group_limited_greedy";
  return is_v2 ? "deepseek_v2" : "deepseek_v3";
}

void translate_indexer(KeyTranslator& model) {
  model.copy({{"attention.indexer.head_count", "index_n_heads"},
              {"attention.indexer.key_length", "index_head_dim"},
              {"attention.indexer.top_k", "index_topk"}});
}

const char* translate_deepseek_v32(KeyTranslator& model) {
  translate_mla(model, kSigmoidGating);
  translate_indexer(model);
  return "deepseek_v32";
}

const char* translate_glm_dsa(KeyTranslator& model) {
  translate_deepseek_v32(model);
  model.copy_layer_kinds({"attention.indexer.types", "indexer_types", ""}, "shared", "full");
  // GLM-5.2's first files lack that key, and only their context tells them from GLM-5.1's.
  if (!model.config.contains("indexer_types") && model.size("context_length") >= 1 << 20)
    model.config.update({{"index_topk_freq", 4}, {"index_skip_topk_offset", 3}});
  return "glm_moe_dsa";
}

/// Hyper-connections, and the clamp in the MLPs that both families with them have.
void translate_mhc(KeyTranslator& model) {
  model.copy({{"hyper_connection.count", "hc_mult"},
              {"hyper_connection.sinkhorn_iterations", "hc_sinkhorn_iters"},
              {"hyper_connection.epsilon", "hc_eps"},
              {"swiglu_clamp_exp", "swiglu_limit"}});
  model.keys.refuse("swiglu_clamp_shexp", model.keys.json()["swiglu_clamp_exp"].dump());
}

const char* translate_glm5_next(KeyTranslator& model) {
  translate_deepseek_v32(model);
  translate_mhc(model);
  model.copy({{"attention.head_count", "linear_num_heads"},
              {"kda.head_dim", "linear_head_dim"},
              {"kda.gate_lower_bound", "linear_lower_bound", "null"},
              {"ssm.conv_kernel", "linear_conv_kernel_dim"},
              {"attention.indexer.kpool", "index_kpool"}});
  model.copy_layer_kinds({"attention.head_count_kv", "layer_types"}, "linear_attention", "indexed_attention");
  model.copy_layer_kinds({"attention.indexer.types", "indexer_types", ""}, "shared", "full");
  return "glm5_next";
}

const char* translate_deepseek_v4(KeyTranslator& model) {
  translate_deepseek_experts(model, kSqrtSoftplusGating);
  translate_indexer(model);
  translate_mhc(model);
  model.copy({{"attention.head_count_kv", "num_key_value_heads"},
              {"attention.key_length", "head_dim"},
              {"attention.q_lora_rank", "q_lora_rank"},
              {"attention.sliding_window", "sliding_window"},
              {"attention.output_group_count", "o_groups"},
              {"attention.output_lora_rank", "o_lora_rank"},
              {"attention.compress_rope_freq_base", "compress_rope_theta"},
              {"rope.dimension_count", "qk_rope_head_dim"},
              {"hash_layer_count", "num_hash_layers"}});
  model.keys.refuse("attention.value_length", model.config["head_dim"].dump());
  model.config["compress_ratios"] = model.keys.integers("attention.compress_ratios");
  return "deepseek_v4";
}

/// By GgufArchitecture. Each returns the `model_type`.
constexpr std::array kTranslations = {translate_deepseek2, translate_deepseek_v32, translate_deepseek_v4,
                                      translate_glm_dsa,   translate_glm5_next,    translate_granite_moe,
                                      translate_llama,     translate_olmoe,        translate_qwen3_5_moe,
                                      translate_qwen3_moe, translate_qwen4_exp};

}  // namespace

Json read_gguf_config(const std::filesystem::path& file) {
  const gguf::FileSet files(file);
  KeyTranslator model(files);
  translate_common(model);
  const char* model_type = kTranslations.at(static_cast<std::size_t>(model.outline.architecture))(model);
  model.config["model_type"] = model_type;
  return model.finish();
}

}  // namespace cleave::checkpoint

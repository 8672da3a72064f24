// GLM-5 to 5.3, which are DeepSeek-V3.2 with fewer indexers, and GLM-5.3-Flash, a hybrid with KDA.

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "models/deepseek.hpp"
#include "models/families.hpp"
#include "models/tensor_names.hpp"

namespace cleave::models {
namespace {

constexpr int kGlmIndexHeads = 32;

constexpr DecoderDefaults glm_defaults(int hidden_size, int layers, int max_positions) {
  return {.vocab_size = 154880,
          .hidden_size = hidden_size,
          .intermediate_size = 12288,
          .layers = layers,
          .heads = 64,
          .max_positions = max_positions,
          .norm_epsilon = 1e-5};
}

constexpr RouterSpec glm_router(int experts) {
  return {.experts = experts, .top_k = 8, .scale = 2.5, .scoring = Scoring::sigmoid};
}

/// For each layer, 1 if it shares the last indexer's choice. That has three spellings.
std::vector<int> read_shared_indexers(const Config& config, int layers) {
  const int period = std::max(read_size_or_zero(config, "index_topk_freq", 1), 1);
  const int offset = read_size_or_zero(config, "index_skip_topk_offset", 2);
  const std::string key = "index_topk_pattern";
  const bool has_letters = config.has(key) && config.json()[key].is_string();
  if (config.has("indexer_types") || (config.has(key) && !has_letters))
    return read_layer_kinds(config, config.has("indexer_types") ? "indexer_types" : key, layers,
                            {"full", "shared"});

  const std::string letters = config.text(key, "");
  if (has_letters && (std::ssize(letters) < layers || letters.find_first_not_of("FS") != std::string::npos))
    throw config.error(key, fmt::format("it must have an F or an S for each of the {} layers", layers));
  std::vector<int> shares(layers);
  for (int layer = 0; layer < layers; ++layer)
    shares[layer] =
        (has_letters ? letters[layer] == 'S' : std::max(layer - offset + 1, 0) % period != 0) ? 1 : 0;
  return shares;
}

void read_glm_indexers(const Config& config, DecoderSpec& spec) {
  config.refuse("indexer_rope_interleave", "true");
  config.refuse("use_index_cache", "true");  // vLLM's switch for sharing
  config.refuse("index_dsa_use_layernorm", "true");
  // The router is always float32, and the drafter's indexer chooses afresh for each draft.
  config.ignore({"moe_router_dtype", "index_share_for_mtp_iteration"});
  const std::vector<int> shares = read_shared_indexers(config, spec.target_layers());
  bool has_chosen = false;
  for (int layer = 0; layer < spec.target_layers(); ++layer) {
    auto* mla = std::get_if<layers::MlaSpec>(&spec.layers[layer].attention);
    if (mla == nullptr || !mla->indexer) continue;
    mla->indexer->rope_style = RopeStyle::interleaved;
    mla->shares_top_k = shares[layer] == 1;
    if (mla->shares_top_k && !has_chosen)
      throw config.error("indexer_types", fmt::format("layer {} has no earlier indexer to share", layer));
    if (mla->shares_top_k) spec.shared_top_k = mla->indexer->top_k;
    has_chosen = true;
  }
}

/// The published config has a section for it, and transformers writes keys of its own.
layers::DeltaSpec read_kda(const Config& config) {
  const Config section = config.section("linear_attn_config");
  const auto size = [&](const char* key, const char* flat_key, int fallback, int limit) {
    return read_size_up_to(section, key, read_size_up_to(config, flat_key, fallback, limit), limit);
  };
  layers::DeltaSpec kda{.kind = layers::DeltaSpec::Kind::kda, .output_gate = GateActivation::sigmoid};
  kda.key_dim = kda.value_dim = size("head_dim", "linear_head_dim", 128, layers::DeltaSpec::kMaxSize);
  kda.heads = kda.key_heads = size("num_heads", "linear_num_heads", 64, layers::DeltaSpec::kMaxSize);
  kda.convolution_width =
      size("short_conv_kernel_size", "linear_conv_kernel_dim", 4, layers::DeltaSpec::kMaxSize);

  const bool is_nested = section.json().contains("gate_lower_bound");
  const Config& owner = is_nested ? section : config;
  const char* key = is_nested ? "gate_lower_bound" : "linear_lower_bound";
  if (section.flag("safe_gate", config.has("linear_attn_config")) || !owner.is_null(key)) {
    const double bound = owner.number(key, -5);
    if (bound >= 0 || bound < -80) throw owner.error(key, "it must be below zero, and at least -80");
    kda.lower_bound = static_cast<float>(bound);
  }
  config.ignore({"linear_lower_bound"});
  section.ignore({"kda_layers", "full_attn_layers"});  // `layer_types` decides, and the tensors bear it out
  for (const std::string& unknown : section.unread_keys()) section.refuse(unknown);
  return kda;
}

std::string spell_glm5_next(const checkpoint::Checkpoint& /*checkpoint*/, std::string name) {
  constexpr auto kNames = std::to_array<Renaming>({{".attn_hc.", ".hc_attn_"}, {".ffn_hc.", ".hc_ffn_"}});
  return renamed(std::move(name), kNames);
}

std::optional<DrafterSpec> read_glm5_next_drafter(const Config& config, const DecoderSpec& target) {
  std::optional<DrafterSpec> drafter = read_mtp(config, target);
  if (drafter) drafter->has_plain_residual = true;
  return drafter;
}

}  // namespace

DecoderSpec read_glm_moe_dsa(const Config& config) {
  DecoderReader reader(config, glm_defaults(6144, 78, 202752));
  read_layer_kinds(config, "layer_types", reader.layer_count,
                   {"indexed_attention", "deepseek_sparse_attention"});
  const layers::MlaSpec mla = read_mla(
      reader, {.query_rank = 2048, .kv_rank = 512, .nope_dim = 192, .rotary_dim = 64, .value_dim = 256});
  DecoderSpec spec = read_indexed_layers(reader, mla, glm_router(256), kGlmIndexHeads);
  read_glm_indexers(config, spec);
  return spec;
}

DecoderSpec read_glm5_next(const Config& config) {
  DecoderReader reader(config, glm_defaults(4096, 45, 1 << 20));
  for (const char* key :
       {"mhc", "hres_vwnstyle", "mla_use_nope", "index_kpool_compress", "index_kpool_always_select_tail"})
    config.refuse(key, "true");
  config.refuse("mhc_no_norm_weight", "false");
  config.refuse("qk_rope_head_dim", "0");
  layers::MlaSpec mla =
      read_mla(reader, {.query_rank = 1536, .kv_rank = 512, .nope_dim = 256, .value_dim = 256});
  mla.norm_epsilon = reader.spec.residual.norm_epsilon;
  mla.pools_keys = true;

  DecoderSpec spec = read_indexed_layers(reader, mla, glm_router(288), kGlmIndexHeads);
  spec.spell = spell_glm5_next;
  spec.read_drafter = read_glm5_next_drafter;
  spec.swiglu_limit = static_cast<float>(config.positive("swiglu_limit", 10));
  read_mhc(config, spec.residual);
  spec.residual.head_takes_mean = true;
  const layers::DeltaSpec kda = read_kda(config);
  const std::vector<bool> is_linear = read_linear_layers(config, reader.layer_count, 4);
  for (std::size_t index = 0; LayerSpec & layer : spec.layers) {
    if (auto& indexer = std::get<layers::MlaSpec>(layer.attention).indexer)
      read_pooling(config, "index_kpool", 16, indexer->top_k, *indexer);
    if (is_linear[index++]) layer.attention = kda;
  }
  read_glm_indexers(config, spec);
  return spec;
}

}  // namespace cleave::models

// Qwen3.5 and 3.6, and Qwen3.8-Flash-Next (qwen4_exp), which adds hyper-connections, an indexer and n-grams.

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "models/families.hpp"
#include "models/tensor_names.hpp"

namespace cleave::models {
namespace {

std::string spell_qwen(const checkpoint::Checkpoint& /*checkpoint*/, std::string name) {
  constexpr auto kNames = std::to_array<Renaming>({
      {"mtp.layers.0.enorm", "mtp.pre_fc_norm_embedding"},
      {"mtp.layers.0.hnorm", "mtp.pre_fc_norm_hidden"},
      {"mtp.layers.0.eh_proj", "mtp.fc"},
      {"mtp.layers.0.e_proj", "mtp.fc_embedding"},
      {"mtp.layers.0.h_proj", "mtp.fc_hidden"},
      {"mtp.layers.0.shared_head.", "mtp."},
      {"mtp.layers.0.hc_head.", "mtp.hc_head."},
      {".hc_head.hc_", ".hyper_connection_mixer."},
      {".attn_hc.", ".attn_hyper_connection."},
      {".ffn_hc.", ".mlp_hyper_connection."},
  });
  return renamed(std::move(name), kNames);
}

std::optional<DrafterSpec> read_qwen_drafter(const Config& config, const DecoderSpec& target) {
  config.section("mtp").refuse("mtp_use_hidden_state_from_layer");
  std::optional<DrafterSpec> drafter = read_mtp(config, target);
  if (drafter) drafter->layer_prefix = "mtp.layers.";
  return drafter;
}

layers::DeltaSpec read_gated_delta_net(const Config& config) {
  const auto size = [&](const char* key, int fallback) {
    return read_size_up_to(config, key, fallback, layers::DeltaSpec::kMaxSize);
  };
  layers::DeltaSpec delta{.heads = size("linear_num_value_heads", 32),
                          .key_dim = size("linear_key_head_dim", 128),
                          .value_dim = size("linear_value_head_dim", 128),
                          .convolution_width = size("linear_conv_kernel_dim", 4)};
  delta.key_heads = config.size("linear_num_key_heads", 16);
  if (delta.heads % delta.key_heads != 0)
    throw config.error("linear_num_key_heads", fmt::format("it must divide the {} value heads", delta.heads));
  const std::string gate = config.text("output_gate_type", "silu");
  if (gate == "sigmoid") delta.output_gate = GateActivation::sigmoid;
  if (gate != "sigmoid" && gate != "swish") config.refuse("output_gate_type", R"("silu")");
  config.ignore({"mamba_ssm_dtype"});  // the state is always float32
  return delta;
}

/// Gated attention in some layers, and Gated DeltaNet in the others.
DecoderSpec read_qwen_hybrid(const Config& config, double default_rotary_share, RouterSpec router) {
  DecoderReader reader(config, {.vocab_size = 248320,
                                .hidden_size = 2048,
                                .layers = 40,
                                .heads = 16,
                                .kv_heads = 2,
                                .max_positions = 32768,
                                .head_dim = 256,
                                .rotary_share = default_rotary_share});
  reader.spec.norm_offset = 1;
  reader.spec.spell = spell_qwen;
  reader.spec.read_drafter = read_qwen_drafter;
  reader.spec.expert_names.shared = "mlp.shared_expert";

  layers::GroupedQuerySpec attention = reader.read_gqa();
  attention.bias = config.flag("attention_bias", false);
  attention.norm = layers::QueryKeyNorm::each_head;
  attention.has_output_gate = true;
  config.refuse("attn_output_gate", "true");

  router.has_shared_expert = router.gates_shared_expert = true;
  MoeSpec moe = reader.read_moe(router);
  moe.expert_width = config.size("moe_intermediate_size", 512);
  moe.shared_expert.width = config.size("shared_expert_intermediate_size", 512);

  DecoderSpec spec = reader.repeat({attention, moe});
  const LayerSpec linear{read_gated_delta_net(config), moe, 0, "linear_attn."};
  const std::vector<bool> is_linear =
      read_linear_layers(config, reader.layer_count, config.size("full_attention_interval", 4));
  for (int layer = 0; layer < reader.layer_count; ++layer) {
    if (is_linear[layer]) spec.layers[layer] = linear;
  }
  return spec;
}

layers::IndexerSpec read_block_indexer(const Config& config, int rotary_dim) {
  layers::IndexerSpec indexer{.head_dim = config.size("indexer_head_dim", 128)};
  if (indexer.head_dim < rotary_dim)
    throw config.error("indexer_head_dim", fmt::format("{} values of each head are rotary", rotary_dim));
  indexer.heads = read_count_in_row(config, "indexer_n_heads", 4, indexer.head_dim);
  config.refuse("indexer_kv_heads", "1");
  read_pooling(config, "indexer_compress_ratio", 4, config.size("indexer_budget", 2048), indexer);
  return indexer;
}

std::int64_t prime_from(std::int64_t number) {
  number = std::max<std::int64_t>(number, 2);
  for (std::int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor != 0) continue;
    ++number;
    divisor = 1;
  }
  return number;
}

/// Every head of every such layer takes the next prime, as the size of its table.
void read_ngrams(const Config& config, DecoderSpec& spec) {
  layers::NgramSpec ngrams{.max_order = read_size_up_to(config, "ngram_size", 3, 8),
                           .cols = config.size("ple_embed_dim", spec.residual.hidden_size),
                           .table_shards = read_size_up_to(config, "split_ngram_parts", 512, 4096),
                           .convolution_width = read_size_up_to(config, "ple_conv_kernel_size", 4, 64)};
  const int heads = (ngrams.max_order - 1) * read_size_up_to(config, "heads_per_ngram", 8, 64);
  const double base = config.positive("ngram_vocab_size_base", 2e7);
  const int multiple = config.size("make_ngram_vocab_size_divisible_by", 128);
  // The checkpoint has the hash's constants and the table's type. The last key is for transformers' cache.
  config.ignore({"seed", "ple_embedding_dtype", "number_of_conv_states"});
  std::vector<int> numbers = config.integers("ple_layer_ids");
  if (numbers.empty()) return;
  if (heads == 0 || ngrams.cols % heads != 0)
    throw config.error("ple_embed_dim", fmt::format("the {} heads of n-grams must divide it", heads));
  if (std::ssize(numbers) * heads > 1024)
    throw config.error("ple_layer_ids",
                       fmt::format("with {} heads each, that is over 1024 heads of n-grams", heads));
  if (base > 0x1p32) throw config.error("ngram_vocab_size_base", "it must be at most 2^32");
  if (!config.has("eos_token_id")) throw config.error("eos_token_id", "the n-grams need it");
  const bool has_several_ends =
      config.json()["eos_token_id"].is_array() && !config.integers("eos_token_id").empty();
  ngrams.end_token = has_several_ends ? config.integers("eos_token_id").front()
                                      : read_size_or_zero(config, "eos_token_id", 0);

  std::ranges::sort(numbers);
  for (auto next = static_cast<std::int64_t>(base); const int number : numbers) {
    if (number < 1 || number > spec.target_layers())
      throw config.error("ple_layer_ids", fmt::format("the layers count from 1 to {}", spec.target_layers()));
    if (spec.layers[number - 1].ngrams) continue;
    layers::NgramSpec& own = spec.layers[number - 1].ngrams.emplace(ngrams);
    for (int head = 0; head < heads; ++head) {
      next = own.head_rows.emplace_back(prime_from(next)) + 1;
      own.padded_rows += own.head_rows.back();
    }
    own.padded_rows = round_up<std::int64_t>(own.padded_rows, multiple);
  }
}

}  // namespace

DecoderSpec read_qwen3_5_moe(const Config& config) {
  return read_qwen_hybrid(config, /*default_rotary_share=*/0.25, {.experts = 256, .top_k = 8});
}

DecoderSpec read_qwen4_exp(const Config& config) {
  DecoderSpec spec =
      read_qwen_hybrid(config, /*default_rotary_share=*/1,
                       {.experts = 512, .top_k = 10, .normalize = config.flag("norm_topk_prob", true)});
  spec.residual.kind = layers::ResidualKind::gated;
  spec.residual.streams = read_streams(config, "hc_count", spec.residual.hidden_size);
  spec.residual.gate_rank = config.size("hc_lowrank", 320);
  const layers::IndexerSpec indexer = read_block_indexer(config, spec.ropes.front().cols());
  for (LayerSpec& layer : spec.layers) {
    if (auto* attention = std::get_if<layers::GroupedQuerySpec>(&layer.attention))
      attention->indexer = indexer;
  }
  read_ngrams(config, spec);
  return spec;
}

}  // namespace cleave::models

#include "models/decoder_spec.hpp"

#include <cmath>

namespace cleave::models {
namespace {

constexpr int kWidestProjection = 1 << 24;

layers::GroupedQuerySpec read_attention(const checkpoint::Config& config, const DecoderDefaults& defaults,
                                        int hidden_size) {
  layers::GroupedQuerySpec spec{.heads = config.size("num_attention_heads", defaults.heads)};
  const bool kv_heads_follow = defaults.kv_heads == 0 || config.is_null("num_key_value_heads");
  spec.kv_heads = config.size("num_key_value_heads", kv_heads_follow ? spec.heads : defaults.kv_heads);
  if (spec.heads % spec.kv_heads != 0) {
    throw config.error("num_key_value_heads",
                       fmt::format("it must divide the {} attention heads", spec.heads));
  }
  spec.head_dim = config.size("head_dim", hidden_size / spec.heads);
  if (spec.head_dim == 0 || spec.head_dim % 2 != 0 || spec.head_dim > kWidestProjection / spec.heads) {
    throw config.error("head_dim", fmt::format("{} heads of {} values cannot work; heads need an even size",
                                               spec.heads, spec.head_dim));
  }
  spec.scale = static_cast<float>(1 / std::sqrt(spec.head_dim));
  return spec;
}

}  // namespace

int read_even_size(const checkpoint::Config& config, const std::string& key, int fallback) {
  const int size = config.size(key, fallback);
  if (size % 2 != 0) throw config.error(key, "it must be even");
  return size;
}

int read_count_in_row(const checkpoint::Config& config, const std::string& key, int fallback, int width) {
  const int count = config.size(key, fallback);
  if (count > kWidestProjection / width) {
    throw config.error(key, fmt::format("{} times {} values are more than a row can hold", count, width));
  }
  return count;
}

DecoderSpec DecoderSpec::read_trunk(const checkpoint::Config& config, const DecoderDefaults& defaults) {
  if (config.text("hidden_act", "silu") != "swish") config.refuse("hidden_act", R"("silu")");
  DecoderSpec spec;
  spec.vocab_size = config.size("vocab_size", defaults.vocab_size);
  spec.residual.hidden_size = config.size("hidden_size", defaults.hidden_size);
  spec.residual.norm_epsilon = static_cast<float>(config.positive("rms_norm_eps", defaults.norm_epsilon));
  spec.tied_head = config.flag("tie_word_embeddings", false);
  spec.hashed = spec.sparse = std::vector(config.size("num_hidden_layers", defaults.layers), false);
  spec.dense_width = spec.expert_width = config.size("intermediate_size", defaults.intermediate_size);
  return spec;
}

DecoderSpec DecoderSpec::read(const checkpoint::Config& config, const DecoderDefaults& defaults) {
  DecoderSpec spec = read_trunk(config, defaults);
  spec.attention = read_attention(config, defaults, spec.residual.hidden_size);
  spec.ropes = {
      layers::Rope::read(config, spec.grouped_query().head_dim, defaults.rope_theta, defaults.max_positions)};
  return spec;
}

void DecoderSpec::read_experts(const checkpoint::Config& config, RouterSpec defaults) {
  router = defaults;
  std::string stated;
  for (const char* key : {"num_experts", "num_local_experts", "n_routed_experts"}) {
    if (!config.has(key)) continue;
    if (!stated.empty() && config.size(key, 0) != router.experts) {
      throw config.error(key, fmt::format("its synonym {} is {}", stated, router.experts));
    }
    router.experts = config.size(stated = key, 0);
  }
  if (constexpr int kMaxExperts = 1 << 20; router.experts > kMaxExperts / layers()) {
    throw config.error(stated.empty() ? "num_hidden_layers" : stated,
                       fmt::format("{} layers of {} experts are more than the {} that Cleave can place",
                                   layers(), router.experts, kMaxExperts));
  }
  router.top_k = config.size("num_experts_per_tok", defaults.top_k);
  if (router.top_k > router.experts) {
    throw config.error("num_experts_per_tok", fmt::format("there are only {} experts", router.experts));
  }
  sparse.assign(sparse.size(), true);
}

}  // namespace cleave::models

#include "checkpoint/gguf/key_translator.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <utility>

#include <fmt/format.h>

namespace cleave::checkpoint {
namespace {

/// Keys that change the maths of some model, with their neutral values.
constexpr auto kMathsKeys = std::to_array<std::pair<const char*, std::string_view>>({
    {"attention.causal", "true"},
    {"attention.clamp_kqv", "0"},
    {"attention.indexer.kpool_select_tail", "true"},
    {"attention.layer_norm_epsilon", "1e-6"},
    {"attention.max_alibi_bias", "0"},
    {"attention.output_scale", "1"},
    {"attention.rope_pattern", "null"},
    {"attention.scale", "null"},
    {"attention.sliding_window", "0"},
    {"attention.temperature_scale", "0"},
    {"attention.value_scale", "1"},
    {"attn_logit_softcapping", "0"},
    {"embedding_scale", "1"},
    {"expert_gating_func", "1"},
    {"expert_group_count", "1"},
    {"expert_group_used_count", "1"},
    {"expert_shared_count", "0"},
    {"expert_shared_feed_forward_length", "0"},
    {"expert_weights_scale", "1"},
    {"final_logit_softcapping", "0"},
    {"hidden_activation", R"("silu")"},
    {"hyper_connection.single_pass", "false"},
    {"leading_dense_block_count", "0"},
    {"logit_scale", "1"},
    {"num_loops", "1"},
    {"pooling_type", "0"},
    {"residual_scale", "1"},
    {"rope.scaling.alpha", "0"},
    {"rope.scaling.attn_factor", "1"},
    {"rope.scaling.yarn_ext_factor", "1"},
    {"rope.section_order", R"("tyxz")"},
    {"router_logit_softcapping", "0"},
    {"ssm.v_head_reordered", "true"},
    {"swiglu_clamp", "null"},
    {"swiglu_clamp_exp", "null"},
    {"swiglu_clamp_shexp", "null"},
    {"use_parallel_residual", "false"},
});

/// For llama.cpp, a zero in these is the same as no key.
constexpr std::array kUnsetIfZero = {"attention.q_lora_rank", "attention.scale",    "embedding_scale",
                                     "expert_gating_func",    "expert_group_count", "expert_group_used_count",
                                     "expert_weights_scale",  "residual_scale"};

template <typename T>
Json values_as(const gguf::Metadata& metadata, const std::string& key) {
  return metadata.is_array(key) ? Json(metadata.get_array<T>(key)) : Json::array({metadata.get<T>(key)});
}

Json value_of(const gguf::Metadata& metadata, const std::string& key, const gguf::Metadata::Value& stored) {
  Json values;
  if (stored.type == gguf::ValueType::boolean) {
    values = values_as<bool>(metadata, key);
  } else if (stored.type == gguf::ValueType::string) {
    values = values_as<std::string>(metadata, key);
    for (Json& text : values) text = gguf::printable(text.get<std::string>());
  } else if (stored.type == gguf::ValueType::f32 || stored.type == gguf::ValueType::f64) {
    values = values_as<float>(metadata, key);
    for (Json& number : values) {
      if (!std::isfinite(number.get<float>())) throw metadata.error(key, "is not a finite number");
      // The shortest decimal that rounds to it, which is what config.json had.
      number = parse_json(fmt::format("{}", number.get<float>()), key);
    }
  } else {
    values = values_as<std::int64_t>(metadata, key);
  }
  return stored.is_array ? values : values.front();
}

Config architecture_keys(const gguf::Metadata& metadata, const std::string& prefix) {
  constexpr std::int64_t kMaxValues = 1 << 16;  // as JSON, each takes dozens of bytes
  std::int64_t values = 0;
  Json keys = Json::object();
  for (const auto& [key, stored] : metadata.values()) {
    if (key.starts_with("prism.hadamard."))
      throw metadata.error(key, "says that the weights are rotated, which Cleave does not implement");
    if (!key.starts_with(prefix)) continue;
    values += std::max<std::int64_t>(stored.count, 1);
    if (values > kMaxValues)
      throw metadata.error(
          key, fmt::format("takes the architecture's keys past their limit of {} values", kMaxValues));
    keys[gguf::printable(key.substr(prefix.size()))] = value_of(metadata, key, stored);
  }
  for (const char* key : kUnsetIfZero) {
    if (keys[key] == 0) keys.erase(key);
  }
  const std::string name = prefix.substr(0, prefix.size() - 1);
  return Config({{name, std::move(keys)}}, metadata.file_name()).section(name);
}

}  // namespace

KeyTranslator::KeyTranslator(const gguf::FileSet& source)
    : files(source),
      outline(read_outline(source)),
      keys(architecture_keys(source.metadata(), outline.prefix)) {}

void KeyTranslator::copy(std::initializer_list<Key> names, Json& to) const {
  for (const Key& key : names) {
    if (keys.has(key.in_gguf)) {
      const Json& value = keys.json()[key.in_gguf];
      const bool is_uniform =
          value.is_array() && !value.empty() &&
          std::adjacent_find(value.begin(), value.end(), std::not_equal_to{}) == value.end();
      if (value.is_array() && !is_uniform)
        throw keys.error(key.in_gguf, "Cleave needs one value for all layers");
      to[key.in_config] = is_uniform ? value.front() : value;
    } else if (key.fallback == kRequired) {
      throw keys.error(key.in_gguf, "this architecture needs it");
    } else if (!key.fallback.empty()) {
      to[key.in_config] = parse_json(key.fallback, key.in_gguf);
    }
  }
}

int KeyTranslator::size(const char* key) const {
  Json value;
  copy({{key, key}}, value);
  return Config(std::move(value), files.metadata().file_name()).size(key, 0);
}

void KeyTranslator::copy_layer_kinds(Key key, const char* if_zero, const char* otherwise) {
  if (!keys.has(key.in_gguf)) return copy({key});
  const Json& flags = keys.json()[key.in_gguf];
  if (flags.is_array() && std::ssize(flags) < outline.layers)
    throw keys.error(key.in_gguf, fmt::format("there are {} layers", outline.layers));
  for (int layer = 0; layer < outline.layers; ++layer) {
    const Json& flag = flags.is_array() ? flags[layer] : flags;
    config[key.in_config].push_back(flag == 0 || flag == Json(false) ? if_zero : otherwise);
  }
}

bool KeyTranslator::has_tensor(std::string_view name) const {
  const std::string ending = fmt::format(".{}", name);
  return std::ranges::any_of(files.tensors(),
                             [&](const auto& tensor) { return tensor.first.ends_with(ending); });
}

Json KeyTranslator::finish() {
  for (const std::string& key : keys.unread_keys()) {
    const auto* known = std::ranges::find_if(kMathsKeys, [&](const auto& row) { return row.first == key; });
    if (known == kMathsKeys.end()) {
      config[outline.prefix + key] = keys.json()[key];
    } else {
      keys.refuse(key, known->second);
    }
  }
  return std::move(config);
}

}  // namespace cleave::checkpoint

#include "models/unread_tensors.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <span>
#include <utility>

#include <fmt/format.h>
#include <fnmatch.h>

#include "models/tensor_names.hpp"

namespace cleave::models {
namespace {

/// Tensors of published checkpoints that do not affect the logits of text. A leading "model." is left out.
constexpr auto kSkippedTensors = std::to_array<const char*>({
    // Drafters, and the rotation that ModelSlim saves for them
    "mtp.*",
    "rot.weight",
    // Vision towers
    "vision[._]*",
    "visual.*",
    "aligner.*",
    "multi_modal_projector.*",
    "mm_projector.*",
    "image_*",
    "*.gate.bias_vl",
    // A copy of a tied head, and the value head of reinforcement learning
    "lm_head.weight",
    "head.weight",
    "v_head.*",
    // Buffers that follow from the config, and Transformer Engine's training state
    "*rotary_emb.*inv_freq",
    "*rotary_emb.cos_cached",
    "*rotary_emb.sin_cached",
    "*._extra_state",
    // For engines that round activations or the cache with fixed scales
    "*.input_scale",
    "*.input_scale_ub",
    "*.input_global_scale",
    "*.input_zero_point",
    "*.activation_scale",
    "*.output_scale",
    "*.output_zero_point",
    "*.[qkv]_scale",
    "*.[qkv]_zero_point",
    "*_proj.[kv]_bias",
    "*.kv_scale",
    "*.prob_scale",
    "*.indexer.[qk]_rot",
});

std::optional<std::size_t> layer_of(std::string_view name) {
  constexpr std::string_view kPrefix = "layers.";
  std::size_t layer = 0;
  if (!name.starts_with(kPrefix) ||
      std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), layer).ec != std::errc{}) {
    return {};
  }
  return layer;
}

bool is_skipped(std::string name, const ModelShape& shape) {
  if (name.starts_with("model.")) name.erase(0, name.find('.') + 1);
  if (const std::optional<std::size_t> layer = layer_of(name)) {
    // V3's drafter follows the last layer, and so does the rest of a model that has been cut down.
    if (std::cmp_greater_equal(*layer, shape.target_layers)) return true;
    // A router's bias only chooses experts, but V4's vision release has one in hash-routed layers too.
    const bool is_gate_bias = name.ends_with(".gate.bias") || name.ends_with(".e_score_correction_bias");
    if (is_gate_bias && shape.layers[*layer].routes_by_token) return true;
    if (shape.sharing_layers.contains(*layer) && name.find(".indexer.") != std::string::npos) return true;
  }
  return std::ranges::any_of(kSkippedTensors,
                             [&](const char* pattern) { return fnmatch(pattern, name.c_str(), 0) == 0; });
}

/// With `tie_word_embeddings` and a stored head that is no copy, vLLM ignores the head and transformers uses
/// it. Only the user knows which is meant.
void refuse_tied_head_that_differs(const checkpoint::Checkpoint& checkpoint,
                                   const std::set<std::string>& opened,
                                   const std::vector<std::string>& stored) {
  const Wrapping wrapping = wrapping_of(checkpoint);
  for (const auto& [head, embedding] :
       {std::pair{wrapping.wrap("lm_head.weight"), wrapping.wrap("model.embed_tokens.weight")},
        {"head.weight", "embed.weight"}}) {
    const bool has_both = std::ranges::count(stored, head) > 0 && std::ranges::count(stored, embedding) > 0;
    if (!has_both || opened.contains(head) || checkpoint.digest(head) == checkpoint.digest(embedding))
      continue;
    throw Error(
        "config.json sets tie_word_embeddings, but the checkpoint's {} is no copy of {}. To use that head, "
        R"(pass --hf-overrides '{{"tie_word_embeddings": false}}'; otherwise remove the tensor)",
        head, embedding);
  }
}

}  // namespace

void refuse_unread_tensors(const checkpoint::Checkpoint& checkpoint, const std::set<std::string>& opened,
                           const ModelShape& shape) {
  const Wrapping wrapping = wrapping_of(checkpoint);
  std::set<std::string> known;
  std::vector<std::string> unread = checkpoint.stored_names();
  refuse_tied_head_that_differs(checkpoint, opened, unread);
  if (shape.drafter && std::ranges::count(unread, "rot.weight") > 0)
    throw Error("the drafter needs ModelSlim's rot.weight, which Cleave does not apply");
  for (const std::string& name : unread) {
    const std::string in_model = checkpoint.name_in_model(name);
    if (!opened.contains(in_model) && !is_skipped(wrapping.unwrap(in_model), shape)) continue;
    known.insert(name);
    for (std::string& scales : checkpoint.scales_of(name)) known.insert(std::move(scales));
  }
  std::erase_if(unread, [&](const std::string& name) { return known.contains(name); });
  if (unread.empty()) return;

  const std::span named = std::span(unread).first(std::min<std::size_t>(unread.size(), 3));
  throw Error(
      "the checkpoint has tensors that this architecture, as the config describes it, does not read: "
      "{:.200}{}. Cleave would give wrong answers without them",
      fmt::join(named, ", "),
      unread.size() > named.size() ? fmt::format(" and {} more", unread.size() - named.size()) : "");
}

}  // namespace cleave::models

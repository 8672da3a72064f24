#include <array>
#include <utility>

#include "models/deepseek.hpp"
#include "models/tensor_names.hpp"

namespace cleave::models {
namespace {

constexpr auto kInnerNames = std::to_array<Renaming>({
    {"lm_head", "head"},
    {".attn_hc.", ".hc_attn_"},
    {".ffn_hc.", ".hc_ffn_"},
    {"input_layernorm", "attn_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {".self_attn.", ".attn."},
    {"compressor.indexer.q_b_proj", "indexer.q_b_proj"},
    {"compressor.indexer.scorer.", "indexer."},
    {"compressor.indexer.", "indexer.compressor."},
    {"compressor.kv_norm", "compressor.norm"},
    {"compressor.gate_proj", "compressor.wgate"},
    {"position_bias", "ape"},
    {"kv_proj", "wkv"},
    {"q_a_proj", "wq_a"},
    {"q_a_norm", "q_norm"},
    {"q_b_proj", "wq_b"},
    {"o_a_proj", "wo_a"},
    {"o_b_proj", "wo_b"},
    {"sinks", "attn_sink"},
    {".mlp.", ".ffn."},
    {"e_score_correction_bias", "bias"},
    {".gate_proj", ".w1"},
    {".down_proj", ".w2"},
    {".up_proj", ".w3"},
});
constexpr auto kOfficialNames =
    std::to_array<Renaming>({{"model.", ""}, {"embed_tokens", "embed"}, {"hc_head.hc_", "hc_head_"}});
constexpr auto kSavedNames = std::to_array<Renaming>({{"attn.kv_norm", "attn.norm"}});

}  // namespace

std::string spell_deepseek_v4(const checkpoint::Checkpoint& checkpoint, std::string name) {
  const bool is_official = checkpoint.contains("layers.0.attn_norm.weight");
  if (!is_official && checkpoint.contains("model.layers.0.input_layernorm.weight")) return name;
  name = renamed(std::move(name), kInnerNames);
  if (is_official || !checkpoint.contains("model.layers.0.attn_norm.weight"))
    return renamed(std::move(name), kOfficialNames);
  return checkpoint.contains("model.layers.0.attn.kv_norm.weight") ? name : renamed(name, kSavedNames);
}

}  // namespace cleave::models

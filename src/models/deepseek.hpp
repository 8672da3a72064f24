#pragma once

#include <string_view>

#include "models/decoder_reader.hpp"

// Helpers for the DeepSeek families, and for those that are built from their parts.
namespace cleave::models {

/// `defaults` has the family's scoring, whose name is `scoring_name`.
MoeSpec read_deepseek_moe(DecoderReader& reader, RouterSpec defaults, std::string_view scoring_name,
                          int default_width);

layers::IndexerSpec read_indexer(const Config& config, int default_heads, int default_top_k, int rotary_dim);
void read_mhc(const Config& config, layers::ResidualSpec& residual);

inline constexpr layers::MlaSpec kV3Mla{
    .query_rank = 1536, .kv_rank = 512, .nope_dim = 128, .rotary_dim = 64, .value_dim = 128};
inline constexpr RouterSpec kV3Router{
    .experts = 256, .top_k = 8, .scale = 2.5, .scoring = Scoring::sigmoid, .groups = 8, .chosen_groups = 4};

/// Also reads the model's RoPE. If `defaults` has no rotary columns, the family has no RoPE.
layers::MlaSpec read_mla(DecoderReader& reader, const layers::MlaSpec& defaults);
/// V3.2's layers, for a family with these defaults: MLA with an indexer, and some dense FFNs before V3's MoE.
DecoderSpec read_indexed_layers(DecoderReader& reader, layers::MlaSpec mla, RouterSpec default_router,
                                int default_index_heads);

/// Translates a tensor name of transformers' to a V4 checkpoint's naming, which is one of three: DeepSeek's
/// own, transformers', or the blend of both that `save_pretrained` writes.
std::string spell_deepseek_v4(const checkpoint::Checkpoint& checkpoint, std::string name);

}  // namespace cleave::models

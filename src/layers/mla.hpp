#pragma once

#include <optional>

#include "layers/indexer.hpp"

namespace cleave::layers {

/// One layer of multi-head latent attention (MLA), as in DeepSeek V2 to V3.2 and GLM-5. The cache has one
/// latent for each token, which all heads share.
struct MlaSpec {
  int heads = 0;
  int query_rank = 0;  // 0 if queries come straight from the input
  int kv_rank = 0;
  // A head's widths: its query and key without RoPE and with it, and its value.
  int nope_dim = 0;
  int rotary_dim = 0;  // may be 0
  int value_dim = 0;
  float scale = 1;
  bool bias = false;
  RopeStyle rope_style = RopeStyle::interleaved;
  float norm_epsilon = 1e-6F;  // of the latents' norms, which in most families ignore the config's
  std::optional<IndexerSpec> indexer;
  bool shares_top_k = false;  // it has no indexer of its own, and takes the last one's choice
  bool pools_keys = false;    // its indexer has a key for each pool of tokens

  int query_cols() const { return heads * (nope_dim + rotary_dim); }
  int latent_cols() const { return kv_rank + rotary_dim; }
  int result_cols() const { return heads * value_dim; }

  AttentionShape shape(double hidden_size, const Shard& shard) const;
  std::unique_ptr<const Attention> load(const WeightLoader& loader, const AttentionSite& site) const;
};

}  // namespace cleave::layers

#pragma once

#include "layers/ngram_table.hpp"
#include "layers/residual.hpp"
#include "layers/short_convolution.hpp"

namespace cleave::layers {

/// Qwen's per-layer embedding (PLE). A token's n-grams give one value, and a key for each residual stream. A
/// stream gains the value, gated by how well it matches its key, and a convolution of that over the tokens.
///
/// The convolution runs over tokens of all tensor-parallel shards, so an all-gather lies between the two
/// calls.
class NgramEmbedding {
 public:
  NgramEmbedding(const NgramSpec& spec, const ResidualSpec& residual, const WeightLoader& loader,
                 const std::string& name);

  static AttentionShape shape(const NgramSpec& spec, const ResidualSpec& residual);

  /// Makes `ubatch.normed` each own token's value, and then the logits of its gates.
  void look_up(Device& device, AttentionScratch& scratch, MicroBatch& ubatch) const;
  /// `in.x` has such rows of all shards, from `first_row` of the micro-batch on.
  void add(const AttentionInput& in, int first_row, MicroBatch& ubatch) const;

 private:
  std::vector<std::int64_t> rows_of_own_tokens(const MicroBatch& ubatch) const;

  ResidualSpec residual_;
  int heads_;
  NgramTable table_;
  WeightPtr key_, value_;
  Scratch key_norm_, query_norm_, convolution_norm_;
  ShortConvolution convolution_;
};

}  // namespace cleave::layers

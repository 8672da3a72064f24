#pragma once

#include <optional>

#include "layers/ngram_table.hpp"
#include "layers/residual.hpp"
#include "layers/short_convolution.hpp"

namespace cleave::layers {

/// Qwen's per-layer embedding (PLE). A token's n-grams give one value, and a key for each residual stream. A
/// stream gains the value, gated by how well it matches its key, and a convolution of that over the tokens.
class NgramEmbedding {
 public:
  NgramEmbedding(const NgramSpec& spec, const ResidualSpec& residual, const WeightLoader& loader,
                 const std::string& name);

  static AttentionShape shape(const NgramSpec& spec, const ResidualSpec& residual);

  /// Fills `ubatch.embedded`. Only a replica's leader has the table, so a gather follows.
  void look_up(Device& device, AttentionScratch& scratch, MicroBatch& ubatch) const;
  /// Adds to the residual streams, from `first_row` of the micro-batch on.
  void add(const AttentionInput& in, int first_row, MicroBatch& ubatch) const;

 private:
  Tensor value_and_gates(const AttentionInput& in, Tensor embedded, Tensor residual) const;

  ResidualSpec residual_;
  int heads_;
  Shard shard_;
  std::optional<NgramTable> table_;
  WeightPtr key_, value_;
  Scratch key_norm_, query_norm_, convolution_norm_;
  ShortConvolution convolution_;
};

}  // namespace cleave::layers

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "layers/ngram_embedding.hpp"
#include "layers/router.hpp"
#include "models/model.hpp"

namespace cleave::models {

/// The input embedding and the head, which a drafter shares with its target. Shards divide the vocabulary.
struct Embeddings {
  std::shared_ptr<const layers::SplitLinear> input, head;

  static Embeddings load(const DecoderSpec& spec, const layers::WeightLoader& loader);
};

/// The tensors between the last layer and the head.
struct HeadNames {
  std::string norm;
  std::string hc_prefix;
};

/// The forward pass of some layers of a DecoderSpec, on an attention rank. The drafters extend it.
class Decoder : public Model {
 public:
  Decoder(const DecoderSpec& spec, const layers::WeightLoader& loader, Embeddings embeddings,
          LayerRange range, const HeadNames& head_names);

  LayerRange layers_of(Pass /*pass*/) const override { return range_; }
  void look_up_tokens(ModelContext& context, layers::MicroBatch& ubatch) const override;
  void embed(ModelContext& context, layers::MicroBatch& ubatch) const override;
  void look_up_ngrams(ModelContext& context, int index, layers::MicroBatch& ubatch) const override;
  void prepare(ModelContext& context, int index, layers::MicroBatch& ubatch) const override;
  void project_input(ModelContext& context, int index, layers::MicroBatch& ubatch, Run rows) const override;
  void begin_attention(ModelContext& context, int index, layers::MicroBatch& ubatch) const override;
  void attend(ModelContext& context, int index, layers::MicroBatch& ubatch, Run rows) const override;
  void project_output(ModelContext& context, int index, layers::MicroBatch& ubatch, Run rows) const override;
  void route(ModelContext& context, int index, layers::MicroBatch& ubatch) const override;
  void merge(ModelContext& context, int index, layers::MicroBatch& ubatch) const override;
  Gather logits(ModelContext& context, layers::MicroBatch& ubatch, std::span<const int> rows,
                Tensor out) const override;

 protected:
  const layers::ResidualSpec& residual_spec() const { return spec_.residual; }
  /// Writes the tokens' embeddings, once they have been looked up.
  void place_embeddings(Device& device, const layers::MicroBatch& ubatch, Tensor out) const;
  /// Readies what all layers of a pass share.
  void begin_pass(ModelContext& context, layers::MicroBatch& ubatch) const;
  /// Only adds these rows of `ubatch.normed` to the layer's cache.
  void append_kv(ModelContext& context, int index, layers::MicroBatch& ubatch,
                 std::span<const SequenceSpan> sequences) const;

 private:
  struct Layer {
    std::unique_ptr<const layers::Residual> to_attention;
    std::unique_ptr<const layers::Attention> attention;
    std::unique_ptr<const layers::Residual> to_ffn;
    std::optional<layers::Router> router;  // a dense layer has none
    std::optional<layers::NgramEmbedding> ngrams;
  };

  Layer load_layer(const layers::WeightLoader& loader, int index) const;
  const Layer& layer_at(int index) const { return layers_[index - range_.first]; }
  template <typename Visit>
  void for_each_block(ModelContext& context, int layer, int cache_layer, layers::MicroBatch& ubatch,
                      std::span<const SequenceSpan> sequences, const Visit& visit) const;

  DecoderSpec spec_;
  LayerRange range_;
  int hidden_size_, rope_cols_;
  bool is_sharded_;
  Embeddings embeddings_;
  std::unique_ptr<const layers::Residual> to_head_;  // its norm weight holds the logit scale too
  std::vector<Layer> layers_;
  std::vector<int> tapped_layers_;
};

}  // namespace cleave::models

// The forward pass of a DecoderSpec on an attention rank.

#include <algorithm>
#include <numeric>
#include <optional>

#include "layers/gated_mlp.hpp"
#include "layers/router.hpp"
#include "models/model.hpp"

namespace cleave::models {
namespace {

struct Layer {
  layers::Residual to_attention;
  std::unique_ptr<const layers::Attention> attention;
  layers::Residual to_ffn;
  std::optional<layers::Router> router;  // a dense layer has none
};

Layer load_layer(const DecoderSpec& spec, const layers::WeightLoader& loader, int index) {
  const LayerSpec& layer_spec = spec.layers[index];
  const std::string prefix = layer_prefix(index);
  const int hidden_size = spec.residual.hidden_size;
  const auto connect = [&](const char* norm, const char* hc_name) {
    return layers::Residual(spec.residual, loader, loader.norm_weight(prefix + norm, hidden_size),
                            prefix + hc_name, /*writes=*/true);
  };
  const layers::AttentionSite site{prefix + "self_attn.", hidden_size, spec.residual.norm_epsilon,
                                   spec.ropes[layer_spec.rope]};
  Layer layer{connect("input_layernorm", "attn_hc."),
              std::visit([&](const auto& kind) { return kind.load(loader, site); }, layer_spec.attention),
              connect("post_attention_layernorm", "ffn_hc.")};
  if (const MoeSpec* moe = layer_spec.moe()) {
    const std::vector<std::string>& names = spec.expert_names.routers;
    const auto found =
        std::ranges::find_if(names, [&](auto& name) { return loader.contains(prefix + name + ".weight"); });
    layer.router.emplace(moe->router, loader, prefix + (found != names.end() ? *found : names.front()),
                         hidden_size, moe->routes_by_token ? spec.vocab_size : 0);
  }
  return layer;
}

class Decoder final : public Model {
 public:
  Decoder(const DecoderSpec& spec, const layers::WeightLoader& loader)
      : spec_(spec),
        hidden_size_(spec.residual.hidden_size),
        rope_cols_(spec.ropes.front().cols()),
        shards_(loader.shard.count),
        embedding_(loader.linear("model.embed_tokens", spec.vocab_size, hidden_size_)),
        head_(spec.tied_head || loader.shard.index > 0
                  ? embedding_
                  : loader.linear("lm_head", spec.vocab_size, hidden_size_)),
        to_head_(spec.residual, loader, loader.norm_weight("model.norm", hidden_size_, spec.logit_scale),
                 "model.hc_head.hc_", /*writes=*/false) {
    for (int layer = 0; layer < std::ssize(spec.layers); ++layer)
      layers_.push_back(load_layer(spec, loader, layer));
  }

  void embed(ModelContext& context, layers::MicroBatch& ubatch) const override {
    Device& device = context.device;
    const Tensor streams =
        ubatch.residual.reshape(device, ubatch.own_rows(), spec_.residual.streams * hidden_size_);
    const Tensor first = streams.slice_cols(0, hidden_size_);
    device.embed(*embedding_, ubatch.own_tokens(), spec_.embedding_scale, first);
    for (int col = first.cols; col < streams.cols; col += first.cols)
      device.copy(first, streams.slice_cols(col, first.cols));

    std::vector<int> positions;
    for (const SequenceSpan& span : ubatch.sequences) {
      for (int position = span.first_position; position < span.end_position(); ++position)
        positions.push_back(position);
    }
    const Tensor angles =
        ubatch.angles.reshape(device, ubatch.rows(), rope_cols_ * static_cast<int>(spec_.ropes.size()));
    for (int index = 0; const layers::Rope& rope : spec_.ropes) {
      rope.angles(device, positions, context.host_angles);
      device.upload(context.host_angles, angles.slice_cols(index++ * rope_cols_, rope_cols_));
    }
  }

  void prepare(ModelContext& context, int index, layers::MicroBatch& ubatch) const override {
    const layers::Residual& residual = index < std::ssize(layers_) ? layers_[index].to_attention : to_head_;
    residual.read(context.device, ubatch);
  }

  void begin_attention(ModelContext& context, int index, layers::MicroBatch& ubatch) const override {
    Device& device = context.device;
    const layers::Attention& attention = *layers_[index].attention;
    // In the last layer, a token whose logits are not wanted only has to reach the cache.
    if (index + 1 == std::ssize(layers_) &&
        std::reduce(ubatch.output_counts.begin(), ubatch.output_counts.end()) < ubatch.rows()) {
      for_each_block(context, index, ubatch, ubatch.spans_before_outputs(),
                     [&](const layers::AttentionInput& in, int) { attention.append_kv(in); });
      ubatch.keep_only_outputs(device);
    }
    ubatch.update.reshape(device, ubatch.own_rows(), hidden_size_);
    if (ubatch.is_sharded())
      ubatch.own_heads.reshape(device, ubatch.rows(), attention.output().inputs / shards_);
  }

  void attend(ModelContext& context, int index, layers::MicroBatch& ubatch, int first_row,
              int rows) const override {
    const layers::Attention& attention = *layers_[index].attention;
    const auto attend_block = [&](const layers::AttentionInput& in, int row) {
      const Tensor heads = attention.attend(in);
      if (ubatch.is_sharded()) return in.device.copy(heads, ubatch.own_heads.slice_rows(row, heads.rows));
      in.device.linear(heads, attention.output(), ubatch.update.slice_rows(row, heads.rows));
    };
    for_each_block(context, index, ubatch, ubatch.spans_of(first_row, rows), attend_block);
  }

  void route(ModelContext& context, int index, layers::MicroBatch& ubatch) const override {
    const Layer& layer = layers_[index];
    if (ubatch.is_sharded())
      context.device.linear(ubatch.all_heads, layer.attention->output(), ubatch.update);
    layer.to_attention.write(context.device, ubatch);
    layer.to_ffn.read(context.device, ubatch);
    if (layer.router) {
      layer.router->route(context.device, ubatch);
    } else {
      const int slices = layers::dense_slices(std::get<DenseSpec>(spec_.layers[index].ffn).width);
      ubatch.routes = std::make_shared<Routes>(layers::choose_all_experts(ubatch.own_rows(), slices));
    }
    ubatch.update.reshape(context.device, ubatch.own_rows(), hidden_size_);
  }

  void merge(ModelContext& context, int index, layers::MicroBatch& ubatch) const override {
    layers_[index].to_ffn.write(context.device, ubatch);
  }

  void logits(ModelContext& context, layers::MicroBatch& ubatch, int first_output,
              Tensor out) const override {
    context.device.linear(ubatch.all_normed().slice_rows(first_output, out.rows), *head_, out);
  }

 private:
  /// Calls `visit(input, first_row)` for each RowBlock of `sequences`, and takes the state snapshots due.
  template <typename Visit>
  void for_each_block(ModelContext& context, int layer, layers::MicroBatch& ubatch,
                      std::span<const SequenceSpan> sequences, const Visit& visit) const {
    const cache::LayerCache& cache = context.cache.layer(layer);
    const Tensor angles = ubatch.angles.slice_cols(spec_.layers[layer].rope * rope_cols_, rope_cols_);
    for (const layers::RowBlock& block :
         layers::cut_into_blocks(sequences, ubatch.snapshots, context.device.block_rows())) {
      visit({context.device, context.scratch, cache, block.sequences,
             ubatch.all_normed().slice_rows(block.first_row, block.rows),
             angles.slice_rows(block.first_row, block.rows)},
            block.first_row);
      for (const cache::StateSnapshot& snapshot : block.snapshots)
        cache.copy_state(context.device, snapshot.from, snapshot.to);
    }
  }

  DecoderSpec spec_;
  int hidden_size_, rope_cols_, shards_;
  std::shared_ptr<const Weight> embedding_, head_;
  layers::Residual to_head_;  // its norm weight holds the logit scale too
  std::vector<Layer> layers_;
};

}  // namespace

std::unique_ptr<const Model> Architecture::load_model(const layers::WeightLoader& loader) const {
  return std::make_unique<Decoder>(spec_, with_checkpoint_names(loader));
}

}  // namespace cleave::models

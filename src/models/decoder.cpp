#include "models/decoder.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include "layers/gated_mlp.hpp"

namespace cleave {
namespace {

// Enough to repay reading the weights.
constexpr int kBlockRows = 512;

struct Layer {
  Connection to_attention;
  std::unique_ptr<const Attention> attention;
  Connection to_ffn;
  std::optional<Router> router;  // a dense layer has none
};

Layer load_layer(const DecoderSpec& spec, const WeightLoader& loader, int index) {
  const std::string prefix = layer_prefix(index);
  const int hidden_size = spec.residual.hidden_size;
  const auto connect = [&](const char* norm, const char* hyper) {
    return Connection(spec.residual, loader, loader.gain(prefix + norm, hidden_size), prefix + hyper,
                      /*writes=*/true);
  };
  const AttentionSite site{prefix + "self_attn.", index, hidden_size, spec.residual.norm_epsilon};
  Layer layer{connect("input_layernorm", "attn_hc."),
              std::visit([&](const auto& attention) { return attention.load(loader, site); }, spec.attention),
              connect("post_attention_layernorm", "ffn_hc.")};
  if (spec.sparse[index]) {
    const std::vector<std::string>& names = spec.expert_names.routers;
    const auto found =
        std::ranges::find_if(names, [&](auto& name) { return loader.contains(prefix + name + ".weight"); });
    layer.router.emplace(spec.router, loader, prefix + (found != names.end() ? *found : names.front()),
                         hidden_size, spec.hashed[index] ? spec.vocab_size : 0);
  }
  return layer;
}

class Decoder final : public Model {
 public:
  Decoder(const DecoderSpec& spec, const WeightLoader& loader)
      : spec_(spec),
        hidden_size_(spec.residual.hidden_size),
        embedding_(loader.linear("model.embed_tokens", spec.vocab_size, hidden_size_)),
        head_(spec.tied_head ? embedding_ : loader.linear("lm_head", spec.vocab_size, hidden_size_)),
        to_head_(spec.residual, loader, loader.gain("model.norm", hidden_size_, spec.logit_scale),
                 "model.hc_head.hc_", /*writes=*/false) {
    for (int layer = 0; layer < spec.layers(); ++layer) layers_.push_back(load_layer(spec, loader, layer));
  }

  void embed(ModelContext& context, Stage& stage) const override {
    Device& device = context.device;
    const Tensor streams =
        stage.residual.reshape(device, stage.rows(), spec_.residual.streams * hidden_size_);
    const Tensor first = streams.slice_cols(0, hidden_size_);
    device.embed(*embedding_, stage.tokens, spec_.embedding_scale, first);
    for (int col = first.cols; col < streams.cols; col += first.cols)
      device.copy(first, streams.slice_cols(col, first.cols));

    std::vector<int> positions;
    for (const SequenceSpan& span : stage.sequences) {
      for (int position = span.first_position; position < span.end_position(); ++position)
        positions.push_back(position);
    }
    const int cols = spec_.ropes.front().cols();
    const Tensor angles =
        stage.angles.reshape(device, stage.rows(), cols * static_cast<int>(spec_.ropes.size()));
    for (int index = 0; const Rope& rope : spec_.ropes)
      device.upload(rope.angles(positions), angles.slice_cols(index++ * cols, cols));
  }

  void attend(ModelContext& context, int index, Stage& stage) const override {
    Device& device = context.device;
    const Layer& layer = layers_[index];
    if (&layer == &layers_.back() && std::reduce(stage.wanted.begin(), stage.wanted.end()) < stage.rows()) {
      layer.to_attention.read(device, stage.residual, stage);
      for_each_block(context, index, stage, stage.context(),
                     [&](const AttentionInput& in, int) { layer.attention->remember(in); });
      stage.keep_only_outputs(device);
    }
    layer.to_attention.read(device, stage.residual, stage);
    const Tensor update = stage.update.reshape(device, stage.rows(), hidden_size_);
    for_each_block(context, index, stage, stage.sequences, [&](const AttentionInput& in, int first_row) {
      layer.attention->attend(in, update.slice_rows(first_row, in.x.rows));
    });
    layer.to_attention.write(device, stage);
  }

  void route(ModelContext& context, int index, Stage& stage) const override {
    const Layer& layer = layers_[index];
    layer.to_ffn.read(context.device, stage.residual, stage);
    if (layer.router) {
      layer.router->route(context.device, stage);
    } else {
      stage.routes = choose_all_experts(stage.rows(), dense_slices(spec_.dense_width));
    }
    stage.update.reshape(context.device, stage.rows(), hidden_size_);
  }

  void merge(ModelContext& context, int index, Stage& stage) const override {
    layers_[index].to_ffn.write(context.device, stage);
  }

  void logits(ModelContext& context, Stage& stage, int first_output, Tensor out) const override {
    to_head_.read(context.device, stage.residual.slice_rows(first_output, out.rows), stage);
    context.device.linear(stage.normed, *head_, out);
  }

 private:
  /// Calls `visit(input, first_row)` for the rows of `sequences`, and takes the snapshots among them.
  template <typename Visit>
  static void for_each_block(ModelContext& context, int layer, const Stage& stage,
                             std::span<const SequenceSpan> sequences, const Visit& visit) {
    const LayerCache& cache = context.cache.layer(layer);
    for (const RowBlock& block : cut_into_blocks(sequences, stage.snapshots, kBlockRows)) {
      visit({context.device, context.scratch, cache, block.sequences,
             stage.normed.slice_rows(block.first_row, block.rows),
             stage.angles.slice_rows(block.first_row, block.rows)},
            block.first_row);
      for (const Snapshot& snapshot : block.snapshots)
        cache.copy_tail(context.device, snapshot.from, snapshot.to);
    }
  }

  DecoderSpec spec_;
  int hidden_size_;
  std::shared_ptr<const Weight> embedding_, head_;
  Connection to_head_;  // its gain holds the logit scale too
  std::vector<Layer> layers_;
};

}  // namespace

std::unique_ptr<const Model> load_decoder(const DecoderSpec& spec, const WeightLoader& loader) {
  return std::make_unique<Decoder>(spec, loader);
}

std::string layer_prefix(int layer) { return fmt::format("model.layers.{}.", layer); }

}  // namespace cleave

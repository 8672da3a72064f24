#include "models/decoder.hpp"

#include <algorithm>
#include <optional>

#include "layers/gated_mlp.hpp"

namespace cleave {
namespace {

struct Layer {
  Scratch attention_gain;
  GroupedQueryAttention attention;
  Scratch ffn_gain;
  std::optional<Router> router;  // a dense layer has none
};

Layer load_layer(const DecoderSpec& spec, const WeightLoader& loader, int index) {
  const std::string prefix = layer_prefix(index);
  Layer layer{loader.gain(prefix + "input_layernorm", spec.hidden_size),
              {loader, prefix + "self_attn", spec.attention, spec.hidden_size, spec.norm_epsilon},
              loader.gain(prefix + "post_attention_layernorm", spec.hidden_size)};
  if (spec.sparse[index]) {
    const std::vector<std::string>& names = spec.expert_names.routers;
    const auto found =
        std::ranges::find_if(names, [&](auto& name) { return loader.checkpoint.contains(prefix + name); });
    const std::string name = prefix + (found != names.end() ? *found : names.front());
    layer.router.emplace(
        loader.device, loader.checkpoint.tensor(name, {spec.router.experts, spec.hidden_size}), spec.router);
  }
  return layer;
}

class Decoder final : public Model {
 public:
  Decoder(const DecoderSpec& spec, const WeightLoader& loader) : spec_(spec), device_(loader.device) {
    const auto load_table = [&](const char* name) {
      return loader.pack(loader.matrix(name, spec.vocab_size, spec.hidden_size), WeightUse::dense);
    };
    embedding_ = load_table("model.embed_tokens");
    for (int layer = 0; layer < std::ssize(spec.sparse); ++layer)
      layers_.push_back(load_layer(spec, loader, layer));
    final_gain_ = loader.gain("model.norm", spec.hidden_size, spec.logit_scale);
    head_ = spec.tied_head ? embedding_ : load_table("lm_head");
  }

  void embed(Stage& stage) const override {
    const int tokens = stage.inputs.count;
    device_.embed(*embedding_, stage.tokens, spec_.embedding_scale,
                  stage.residual.reshape(device_, tokens, spec_.hidden_size));
    device_.upload(spec_.rope.angles(stage.inputs.sequences),
                   stage.angles.reshape(device_, tokens, spec_.attention.head_dim));
  }

  void attend(int index, Stage& stage, const KvCache& cache) const override {
    const Layer& layer = layers_[index];
    PagedKv kv = cache.view(index, stage.inputs.sequences);
    normalize(stage.residual, layer.attention_gain, stage);
    Tensor queries = layer.attention.project(device_, stage, kv);
    if (&layer == &layers_.back() && stage.outputs.count < stage.inputs.count) {
      stage.keep_outputs(device_, stage.residual);
      std::swap(stage.residual, stage.spare);
      queries = stage.keep_outputs(device_, queries);
      kv.sequences = stage.outputs.sequences;
    }
    layer.attention.attend(device_, stage, queries, kv);
    device_.add_scaled(stage.update, spec_.residual_scale, stage.residual);
  }

  void route(int index, Stage& stage) const override {
    const Layer& layer = layers_[index];
    normalize(stage.residual, layer.ffn_gain, stage);
    if (layer.router) {
      layer.router->route(device_, stage);
    } else {
      stage.routes = choose_all_experts(stage.normed.rows, dense_slices(spec_.dense_width));
    }
  }

  void merge(int /*layer*/, Stage& stage) const override {
    device_.add_scaled(stage.update, spec_.residual_scale, stage.residual);
  }

  void logits(Stage& stage, int first_output, Tensor out) const override {
    normalize(stage.residual.slice_rows(first_output, out.rows), final_gain_, stage);
    device_.linear(stage.normed, *head_, out);
  }

 private:
  void normalize(Tensor x, Tensor gain, Stage& stage) const {
    device_.rms_norm(x, gain, spec_.norm_epsilon, stage.normed.reshape(device_, x.rows, x.cols));
  }

  DecoderSpec spec_;
  Device& device_;
  std::shared_ptr<const Weight> embedding_, head_;
  std::vector<Layer> layers_;
  Scratch final_gain_;  // times the logit scale
};

}  // namespace

std::unique_ptr<const Model> load_decoder(const DecoderSpec& spec, const WeightLoader& loader) {
  return std::make_unique<Decoder>(spec, loader);
}

std::string layer_prefix(int layer) { return fmt::format("model.layers.{}.", layer); }

}  // namespace cleave

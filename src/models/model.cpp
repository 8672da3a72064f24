#include "models/model.hpp"

#include <algorithm>
#include <functional>

#include "layers/gated_mlp.hpp"
#include "models/drafters.hpp"
#include "models/tensor_names.hpp"

namespace cleave::models {
namespace {

layers::AttentionShape widest_shape(const AttentionSpec& attention, int hidden,
                                    std::span<const Shard> shards) {
  layers::AttentionShape widest;
  for (const Shard& shard : shards) {
    auto own = std::visit([&](const auto& kind) { return kind.shape(hidden, shard); }, attention);
    if (own.scratch_cols > widest.scratch_cols) widest = std::move(own);
  }
  return widest;
}

void add_cache_layer(layers::AttentionShape layer, int spare_ring_rows, ModelShape& model) {
  for (cache::CacheTensorSpec& tensor : layer.state.tensors) {
    if (tensor.is_ring) {
      tensor.state_rows += spare_ring_rows;
    } else {
      model.costs.replay_state_cols += std::int64_t{tensor.state_rows} * tensor.cols;
    }
  }
  model.cache.layers.push_back(layer.state);
  model.cache.page_tokens = std::max(model.cache.page_tokens, layer.page_tokens);
  model.head_cols = std::max(model.head_cols, layer.result_cols);
  model.shared_cols = std::max(model.shared_cols, layer.shared_cols);
  model.attention_parameters += layer.parameters;
  model.costs.scratch_cols = std::max(model.costs.scratch_cols, layer.scratch_cols);
  model.costs.replay_cols += layer.replay_cols;
  if (std::ssize(model.cache.layers) <= model.target_layers)
    model.costs.scans.insert(model.costs.scans.end(), layer.scans.begin(), layer.scans.end());
}

Error in_drafter(const Error& error) {
  return Error("{}; only the drafter needs that, and --no-speculation does not load it", error.what());
}

/// The FFN ranks take the routed experts, or the slices of the dense MLPs if the model has no others.
placement::ExpertLayer expert_layer(const LayerSpec& layer, double hidden, bool model_has_moe) {
  if (const MoeSpec* moe = layer.moe()) {
    return {.experts = moe->router.experts,
            .routes_per_token = moe->router.top_k,
            .expert_parameters = 3 * hidden * moe->expert_width,
            .shared_parameters = 3 * hidden * moe->shared_expert.width,
            .routes_by_token = moe->routes_by_token};
  }
  const int width = std::get<DenseSpec>(layer.ffn).width;
  const int slices = layers::dense_slices(width);
  return {slices, slices, /*stays_on_attention=*/model_has_moe, 3 * hidden * width / slices};
}

layers::StoredMlp find_expert(const DecoderSpec& spec, const layers::WeightLoader& loader, int layer,
                              int expert) {
  const std::string prefix = spec.prefix_of(layer);
  const int hidden = spec.residual.hidden_size;
  const auto find_mlp = [&](const std::string& name, DenseSpec mlp) {
    return layers::StoredMlp::find(loader, prefix + name, hidden, mlp.width, mlp.bias);
  };
  const MoeSpec* moe = spec.layer(layer).moe();
  if (moe == nullptr) return find_mlp("mlp", std::get<DenseSpec>(spec.layer(layer).ffn)).slice(expert);
  const int experts = moe->router.experts;
  if (expert == experts) return find_mlp(spec.expert_names.shared, moe->shared_expert);

  const ExpertNames& names = spec.expert_names;
  const int width = moe->expert_width;
  const std::string name = fmt::format("{}{}.{}.", prefix, names.separate, expert);
  auto stacked = std::ranges::find_if(names.stacked, [&](const ExpertNames::Stacked& spelling) {
    return loader.contains(prefix + spelling.gates_and_ups);
  });
  // GGUF stacks gates and ups apart, as their types may differ.
  if (stacked == names.stacked.end() && loader.contains(prefix + "mlp.experts.gate_proj")) {
    const auto cut = [&](const char* matrix, std::int64_t rows, int cols) {
      return loader.tensor(prefix + "mlp.experts." + matrix, {experts, rows, cols})
          .slice_rows(rows * expert, rows);
    };
    return {cut("gate_proj", width, hidden), cut("up_proj", width, hidden), cut("down_proj", hidden, width)};
  }
  if (!names.separate.empty() &&
      (stacked == names.stacked.end() || loader.contains(name + names.gate + ".weight"))) {
    return {loader.matrix(name + names.gate, width, hidden), loader.matrix(name + names.up, width, hidden),
            loader.matrix(name + names.down, hidden, width)};
  }
  if (stacked == names.stacked.end()) stacked = names.stacked.begin();
  return layers::StoredMlp::cut_from(
      loader.tensor(prefix + stacked->gates_and_ups, {experts, width + width, hidden}),
      loader.tensor(prefix + stacked->downs, {experts, hidden, width}), expert);
}

}  // namespace

ModelShape Architecture::shape(const Shard& group) const {
  std::vector<Shard> shards(group.count);
  for (int index = 0; Shard & shard : shards) shard = group.peer(index++);
  return shape_for(shards);
}

cache::CacheLayout Architecture::cache_of(const Shard& shard) const { return shape_for({&shard, 1}).cache; }

std::vector<layers::AttentionShape> Architecture::attention_shapes(const Shard& shard) const {
  std::vector<layers::AttentionShape> shapes;
  shapes.reserve(spec_.layers.size());
  for (const LayerSpec& layer : spec_.layers)
    shapes.push_back(widest_shape(layer.attention, spec_.residual.hidden_size, {&shard, 1}));
  return shapes;
}

ModelShape Architecture::shape_for(std::span<const Shard> shards) const {
  const int hidden = spec_.residual.hidden_size;
  ModelShape model{spec_.vocab_size, hidden, spec_.ropes.back().max_positions};
  model.heads = std::visit([](const auto& kind) { return kind.heads; }, spec_.layers.front().attention);
  model.costs = {.residual_cols = spec_.residual.streams * hidden + spec_.shared_top_k,
                 .tied_head = spec_.tied_head};
  model.target_layers = spec_.target_layers();
  model.drafter = spec_.drafter;
  int spare_ring_rows = max_draft_tokens_;
  if (spec_.drafter) {
    spare_ring_rows = std::max(spare_ring_rows, spec_.drafter->block_tokens);
    model.costs.residual_cols += static_cast<int>(spec_.drafter->tapped_layers.size()) * hidden;
  }
  const bool has_moe = std::ranges::any_of(spec_.layers, &LayerSpec::moe);
  for (int index = 0; index < spec_.all_layers(); ++index) {
    const LayerSpec& layer = spec_.layer(index);
    add_cache_layer(widest_shape(layer.attention, hidden, shards), spare_ring_rows, model);
    const auto* mla = std::get_if<layers::MlaSpec>(&layer.attention);
    if (mla != nullptr && mla->shares_top_k) model.sharing_layers.insert(index);
    model.layers.push_back(expert_layer(layer, hidden, has_moe));
  }
  for (const LayerSpec& layer : spec_.layers) {
    if (!layer.ngrams) continue;
    add_cache_layer(layers::NgramEmbedding::shape(*layer.ngrams, spec_.residual), 0, model);
    model.ngram_history = std::max(model.ngram_history, layer.ngrams->max_order - 1);
  }
  const double hyper_connections = 4.0 * spec_.residual.gate_rank * spec_.residual.streams;
  model.attention_parameters = model.attention_parameters / spec_.all_layers() +
                               hidden * (spec_.estimated_router_rows + hyper_connections);
  return model;
}

layers::WeightLoader Architecture::with_checkpoint_names(layers::WeightLoader loader) const {
  loader.spell = [&spell = spec_.spell, &checkpoint = loader.checkpoint,
                  wrapping = wrapping_of(loader.checkpoint)](std::string name) {
    return wrapping.wrap(spell ? spell(checkpoint, std::move(name)) : std::move(name));
  };
  loader.norm_offset = spec_.norm_offset;
  return loader;
}

Models Architecture::load_models(const layers::WeightLoader& loader) const {
  const layers::WeightLoader named = with_checkpoint_names(loader);
  const Embeddings embeddings = Embeddings::load(spec_, named);
  Models models{std::make_unique<Decoder>(spec_, named, embeddings, LayerRange{0, spec_.target_layers()},
                                          HeadNames{"model.norm", "model.hc_head.hc_"})};
  try {
    if (spec_.drafter) models.drafter = load_drafter(spec_, *spec_.drafter, named, embeddings);
  } catch (const Error& error) {
    throw in_drafter(error);
  }
  return models;
}

Expert Architecture::load_expert(const layers::WeightLoader& loader, int layer, int expert) const {
  return pack_expert(loader, layer, expert, {});
}

Expert Architecture::load_part_of_expert(const layers::WeightLoader& loader, int layer, int expert) const {
  const int experts = expert_layer(spec_.layer(layer), 0, false).experts;
  if (expert == experts) return pack_expert(loader, layer, expert, loader.shard);
  const Run own = loader.shard.cut(experts).own();
  return expert >= own.first && expert < own.end() ? load_expert(loader, layer, expert) : Expert{};
}

Expert Architecture::pack_expert(const layers::WeightLoader& loader, int layer, int expert,
                                 const Shard& part) const {
  try {
    const layers::StoredMlp whole = find_expert(spec_, with_checkpoint_names(loader), layer, expert);
    return (part.count > 1 ? whole.part(part) : whole).pack(loader, spec_.swiglu_limit);
  } catch (const Error& error) {
    if (layer < spec_.target_layers()) throw;
    throw in_drafter(error);
  }
}

}  // namespace cleave::models

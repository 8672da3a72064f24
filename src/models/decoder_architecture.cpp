#include "models/decoder_architecture.hpp"

#include <algorithm>

#include "models/decoder.hpp"

namespace cleave::models {

ModelShape DecoderArchitecture::shape_of_shard(int shards) const {
  const double hidden = spec_.residual.hidden_size;
  ModelShape shape{spec_.vocab_size, spec_.residual.hidden_size, spec_.ropes.back().max_positions};
  std::visit(
      [&](const auto& attention) {
        shape.cache = attention.cache_layout(spec_.layers(), shards);
        shape.head_cols = attention.result_cols();
        for (int size = 1; size <= attention.heads; ++size) {
          if (attention.splits_into(size)) shape.tensor_parallel_sizes.push_back(size);
        }
        shape.attention_parameters = attention.parameters(hidden) + hidden * spec_.router.experts;
      },
      spec_.attention);
  // The FFN ranks take the routed experts, or the slices of a model that has none.
  const bool has_routed_experts = std::ranges::find(spec_.sparse, true) != spec_.sparse.end();
  const int slices = layers::dense_slices(spec_.dense_width);
  const placement::ExpertLayer dense{slices, slices, has_routed_experts,
                                     3 * hidden * spec_.dense_width / slices};
  const placement::ExpertLayer routed{spec_.router.experts, spec_.router.top_k, false,
                                      3 * hidden * spec_.expert_width, 3 * hidden * spec_.shared_width};
  for (int layer = 0; layer < spec_.layers(); ++layer) {
    shape.layers.push_back(spec_.sparse[layer] ? routed : dense);
    shape.layers.back().routes_by_token = spec_.hashed[layer];
  }
  shape.costs = attention_costs(spec_, shards);
  return shape;
}

layers::WeightLoader DecoderArchitecture::with_spelling(layers::WeightLoader loader) const {
  if (spec_.spell) loader.spell = std::bind_front(spec_.spell, std::cref(loader.checkpoint));
  return loader;
}

std::unique_ptr<const Model> DecoderArchitecture::load_model(const layers::WeightLoader& loader) const {
  return load_decoder(spec_, with_spelling(loader));
}

Expert DecoderArchitecture::load_expert(const layers::WeightLoader& loader, int layer, int expert) const {
  return find_expert(with_spelling(loader), layer, expert).pack(loader, spec_.swiglu_limit);
}

layers::StoredMlp DecoderArchitecture::find_expert(const layers::WeightLoader& loader, int layer,
                                                   int expert) const {
  const std::string prefix = layer_prefix(layer);
  const int hidden = spec_.residual.hidden_size;
  if (!spec_.sparse[layer]) {
    return layers::StoredMlp::find(loader, prefix + "mlp", hidden, spec_.dense_width, spec_.dense_bias)
        .slice(expert);
  }
  const int experts = spec_.router.experts;
  if (expert == experts) {
    return layers::StoredMlp::find(loader, prefix + "mlp.shared_experts", hidden, spec_.shared_width,
                                   spec_.dense_bias);
  }

  const ExpertNames& names = spec_.expert_names;
  const int width = spec_.expert_width;
  const std::string name = fmt::format("{}{}.{}.", prefix, names.separate, expert);
  auto stacked = std::ranges::find_if(names.stacked, [&](const ExpertNames::Stacked& spelling) {
    return loader.contains(prefix + spelling.gates_and_ups);
  });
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

}  // namespace cleave::models

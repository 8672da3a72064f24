#include "models/decoder_architecture.hpp"

#include <algorithm>

#include "models/decoder.hpp"

namespace cleave {

ModelShape DecoderArchitecture::shape() const {
  const AttentionSpec& attention = spec_.attention;
  ModelShape shape{spec_.vocab_size, spec_.hidden_size, spec_.rope.max_positions, attention.kv_heads,
                   attention.head_dim};
  // The FFN ranks take the routed experts, or the slices of a model that has none.
  const bool has_routed_experts = std::ranges::find(spec_.sparse, true) != spec_.sparse.end();
  const int slices = dense_slices(spec_.dense_width);
  const double hidden = spec_.hidden_size;
  for (const bool sparse : spec_.sparse) {
    shape.layers.push_back(
        sparse ? ExpertLayer{spec_.router.experts, spec_.router.top_k, false, 3 * hidden * spec_.expert_width}
               : ExpertLayer{slices, slices, has_routed_experts, 3 * hidden * spec_.dense_width / slices});
  }
  shape.attention_parameters =
      hidden * (2 * attention.query_cols() + 2 * attention.key_cols() + spec_.router.experts);
  shape.table_parameters = hidden * spec_.vocab_size * (spec_.tied_head ? 1 : 2);
  return shape;
}

std::unique_ptr<const Model> DecoderArchitecture::load_model(const WeightLoader& loader) const {
  return load_decoder(spec_, loader);
}

Expert DecoderArchitecture::load_expert(const WeightLoader& loader, int layer, int expert) const {
  if (spec_.sparse[layer]) return find_routed_expert(loader, layer, expert).pack(loader);
  const std::string name = layer_prefix(layer) + "mlp";
  return StoredMlp::find(loader, name, spec_.hidden_size, spec_.dense_width, spec_.dense_bias)
      .slice(expert)
      .pack(loader);
}

StoredMlp DecoderArchitecture::find_routed_expert(const WeightLoader& loader, int layer, int expert) const {
  const ExpertNames& names = spec_.expert_names;
  const Checkpoint& checkpoint = loader.checkpoint;
  const std::string prefix = layer_prefix(layer);
  const int hidden = spec_.hidden_size;
  const int width = spec_.expert_width;

  auto stacked = std::ranges::find_if(names.stacked, [&](const ExpertNames::Stacked& spelling) {
    return checkpoint.contains(prefix + spelling.gates_and_ups);
  });
  if (stacked == names.stacked.end() && names.separate.empty()) stacked = names.stacked.begin();
  if (stacked != names.stacked.end()) {
    const int experts = spec_.router.experts;
    return StoredMlp::cut_from(
        checkpoint.tensor(prefix + stacked->gates_and_ups, {experts, width + width, hidden}),
        checkpoint.tensor(prefix + stacked->downs, {experts, hidden, width}), expert);
  }
  const std::string name = fmt::format("{}{}.{}.", prefix, names.separate, expert);
  return {loader.matrix(name + names.gate, width, hidden), loader.matrix(name + names.up, width, hidden),
          loader.matrix(name + names.down, hidden, width)};
}

}  // namespace cleave

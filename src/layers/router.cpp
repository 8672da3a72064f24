#include "layers/router.hpp"

#include <cmath>

namespace cleave::layers {

Router::Router(RouterSpec spec, const WeightLoader& loader, const std::string& name, int hidden_size,
               int hash_table_rows)
    : spec_(spec) {
  StoredMatrix gate = loader.matrix(name, spec.experts, hidden_size);
  if (spec.gates_shared_expert) {
    const std::string sibling = name.substr(0, name.rfind('.')) + ".shared_expert_gate";
    gate = stack(gate, loader.matrix(sibling, 1, hidden_size));
  }
  gate_ = loader.pack(gate, WeightUse::router);
  if (hash_table_rows > 0) {
    const std::vector<float> table =
        loader.tensor(name + ".tid2eid", {hash_table_rows, spec.top_k}).read_all();
    for (const float expert : table) {
      if (std::isnan(expert) || expert < 0 || expert >= static_cast<float>(spec.experts)) {
        throw Error("{} names the expert {}, but there are {}", loader.spell(name + ".tid2eid"), expert,
                    spec.experts);
      }
    }
    experts_of_token_ = loader.upload(table, hash_table_rows);
  } else if (spec.scoring != Scoring::softmax) {
    bias_ = loader.upload(loader.tensor(name + ".e_score_correction_bias", {spec.experts}).read_all());
  }
}

void Router::route(Device& device, MicroBatch& ubatch) const {
  const Tensor logits = ubatch.update.reshape(device, ubatch.rows(), spec_.logits());
  device.linear(ubatch.normed, *gate_, logits);
  ubatch.routes = device.choose_experts({spec_, logits, bias_, experts_of_token_, ubatch.tokens});
}

Routes choose_all_experts(int tokens, int experts) {
  const std::int64_t count = std::int64_t{tokens} * experts;
  Routes routes{experts, std::vector<int>(count), std::vector<float>(count, 1)};
  for (std::int64_t route = 0; route < count; ++route)
    routes.experts[route] = static_cast<int>(route % experts);
  return routes;
}

}  // namespace cleave::layers

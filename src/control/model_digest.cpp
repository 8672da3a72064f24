#include "control/model_digest.hpp"

#include <algorithm>

#include "base/sha256.hpp"

namespace cleave::control {

std::string model_digest(const Settings& settings, const WeightLedger& weights,
                         const Membership& membership) {
  const protocol::ModelSource& model = settings.model;
  protocol::ModelIdentity identity{model.config_values, model.overrides,
                                   model.dummy_weights ? model.path : weights.digest(), settings.numerics};
  std::vector<std::string>& kernels = identity.kernels;
  for (const RankSlot& slot : membership.slots()) {
    if (slot.host && membership.is_needed_to_start(slot))
      kernels.push_back(slot.gpu ? "cuda" : slot.process.loaded.device);
  }
  if (std::ranges::count(kernels, kernels.front()) == std::ssize(kernels)) {
    kernels.resize(1);
  } else {
    identity.placement = membership.placement();
  }
  return sha256(protocol::encode(identity));
}

}  // namespace cleave::control

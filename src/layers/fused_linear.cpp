#include "layers/fused_linear.hpp"

#include <algorithm>

namespace cleave::layers {

FusedLinear::FusedLinear(const WeightLoader& loader, std::span<const StoredMatrix> parts,
                         std::span<const float> bias) {
  for (auto first = parts.begin(); first != parts.end();) {
    const auto end =
        std::find_if(first, parts.end(), [&](const auto& part) { return part.encoding != first->encoding; });
    const StoredMatrix matrix = stack({first, end});
    weights_.push_back(
        loader.pack(matrix, WeightUse::dense, bias.empty() ? bias : bias.subspan(outputs_, matrix.rows)));
    outputs_ += static_cast<int>(matrix.rows);
    first = end;
  }
}

std::vector<Projection> FusedLinear::onto(Device& device, int rows, Scratch& out) const {
  out.reshape(device, rows, outputs_);
  std::vector<Projection> projections;
  for (int first = 0; const WeightPtr& weight : weights_) {
    projections.push_back({weight.get(), out.slice_cols(first, weight->outputs)});
    first += weight->outputs;
  }
  return projections;
}

}  // namespace cleave::layers

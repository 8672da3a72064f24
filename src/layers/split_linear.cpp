#include "layers/split_linear.hpp"

namespace cleave::layers {

SplitLinear::SplitLinear(const WeightLoader& loader, const StoredMatrix& matrix,
                         const std::vector<float>& bias)
    : cut(loader.shard.cut_outputs(static_cast<int>(matrix.rows))) {
  const auto [first, count] = cut.held();
  weight = loader.pack(matrix.slice_rows(first, count), WeightUse::dense,
                       bias.empty() ? std::span(bias) : std::span(bias).subspan(first, count));
}

SplitLinear::SplitLinear(const WeightLoader& loader, const std::string& name, int outputs, int inputs,
                         bool has_bias) {
  const StoredMatrix matrix = loader.matrix(name, outputs, inputs);  // first, as its error says more
  *this = {loader, matrix, loader.bias(name, outputs, has_bias)};
}

void SplitLinear::add_to(std::vector<Projection>& projections, Tensor out) const {
  if (const auto [first, count] = cut.own(); count > 0)
    projections.push_back({weight.get(), out.slice_cols(first, count)});
}

void SplitLinear::run(Device& device, Tensor x, Tensor out) const {
  if (const auto [first, count] = cut.own(); count > 0)
    device.linear(x, *weight, out.slice_cols(first, count));
}

}  // namespace cleave::layers

#include "layers/gated_mlp.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"

namespace cleave::layers {
namespace {

constexpr int kMaxSlices = 4;
// Slices end on multiples of this, so that none cuts a quantisation block.
constexpr int kSliceUnit = 128;

std::vector<float> slice_bias(const std::vector<float>& bias, int first, int end) {
  return bias.empty() ? bias : std::vector(bias.begin() + first, bias.begin() + end);
}

}  // namespace

int dense_slices(int width) { return std::min(ceil_div(width, kSliceUnit), kMaxSlices); }

StoredMlp StoredMlp::find(const WeightLoader& loader, const std::string& name, int hidden_size, int width,
                          bool bias) {
  return {loader.matrix(name + ".gate_proj", width, hidden_size),
          loader.matrix(name + ".up_proj", width, hidden_size),
          loader.matrix(name + ".down_proj", hidden_size, width),
          loader.bias(name + ".gate_proj", width, bias),
          loader.bias(name + ".up_proj", width, bias),
          loader.bias(name + ".down_proj", hidden_size, bias)};
}

StoredMlp StoredMlp::cut_from(const StoredMatrix& gates_and_ups, const StoredMatrix& downs, int expert) {
  const std::int64_t hidden_size = gates_and_ups.cols;
  const std::int64_t width = downs.cols;
  return {gates_and_ups.slice_rows(2 * width * expert, width),
          gates_and_ups.slice_rows(2 * width * expert + width, width),
          downs.slice_rows(hidden_size * expert, hidden_size)};
}

StoredMlp StoredMlp::slice(int index) const {
  const int width = static_cast<int>(gate.rows);
  const auto edge = [&](int slice) {
    return std::min(ceil_div(width, kSliceUnit) * slice / dense_slices(width) * kSliceUnit, width);
  };
  const int first = edge(index);
  const int end = edge(index + 1);
  return {gate.slice_rows(first, end - first), up.slice_rows(first, end - first),
          down.slice_cols(first, end - first), slice_bias(gate_bias, first, end),
          slice_bias(up_bias, first, end),     index == 0 ? down_bias : std::vector<float>{}};
}

StoredMlp StoredMlp::part(const Shard& shard) const {
  const Run inner = shard.cut_outputs(static_cast<int>(gate.rows)).held();
  const Run outer = shard.cut_outputs(static_cast<int>(down.rows)).held();
  return {gate.slice_rows(inner.first, inner.count),     up.slice_rows(inner.first, inner.count),
          down.slice_rows(outer.first, outer.count),     slice_bias(gate_bias, inner.first, inner.end()),
          slice_bias(up_bias, inner.first, inner.end()), slice_bias(down_bias, outer.first, outer.end())};
}

Expert StoredMlp::pack(const WeightLoader& loader, float limit) const {
  WeightFormat gate_format = loader.format_for(gate, WeightUse::expert);
  WeightFormat up_format = loader.format_for(up, WeightUse::expert);
  if (gate_format.encoding != up_format.encoding && loader.memory.fuses_gate_and_up())
    gate_format = up_format = loader.format_for(stack(gate, up), WeightUse::expert);
  up_format.follows_gate = true;
  return {loader.memory.pack(gate, gate_bias, gate_format), loader.memory.pack(up, up_bias, up_format),
          loader.pack(down, WeightUse::expert, down_bias), limit};
}

}  // namespace cleave::layers

#include "layers/attention.hpp"

namespace cleave::layers {

const SharedLinear* SharedLinears::add(SplitLinear linear) {
  const SharedLinear& added = linears_.emplace_back(SharedLinear{std::move(linear), cols_});
  if (!added.is_whole()) cols_ += added.outputs();
  return &added;
}

void SharedLinears::run(Device& device, Tensor x, Tensor projected, std::vector<Gather>& gathers) const {
  std::vector<Projection> own;
  for (const SharedLinear& linear : linears_) {
    const Tensor out = projected.slice_cols(linear.first_col, linear.outputs());
    linear.add_to(own, out);
    gathers.push_back(Gather::of_cols(out, linear.cut));
  }
  if (!own.empty()) device.linears(x, own);
}

void AttentionInput::project(std::span<const SharedProjection> projections) const {
  std::vector<Projection> whole;
  for (const auto& [linear, out] : projections) {
    if (linear->is_whole()) {
      linear->add_to(whole, out);
    } else {
      device.copy(projected.slice_cols(linear->first_col, out.cols), out);
    }
  }
  if (!whole.empty()) device.linears(x, whole);
}

const EntryAngles& AttentionInput::closing_entries(const Rope& rope, int ratio) const {
  std::vector<int> starts;
  for (const SequenceSpan& span : sequences) {
    for (int entry = span.first_position / ratio; entry < span.end_position() / ratio; ++entry)
      starts.push_back(entry * ratio);
  }
  EntryAngles& latest = scratch.entry_angles[ratio];
  if (starts != latest.starts) rope.angles(device, starts, latest.angles);
  latest.starts = std::move(starts);
  return latest;
}

}  // namespace cleave::layers

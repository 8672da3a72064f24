#include "layers/attention.hpp"

namespace cleave::layers {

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

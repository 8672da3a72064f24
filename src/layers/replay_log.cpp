#include "layers/replay_log.hpp"

#include <utility>

namespace cleave::layers {

void ReplayLog::clear() {
  watched_slots_.clear();
  used_entries_ = 0;
}

void ReplayLog::record(Device& device, const SequenceSpan& span, Tensor state,
                       std::initializer_list<Tensor> inputs, Recurrence recurrence) {
  const auto save = [&](Tensor from, Scratch& to) {
    device.copy(from, to.reshape(device, from.rows, from.cols, from.dtype));
  };
  if (used_entries_ == entries_.size()) entries_.emplace_back();
  Entry& entry = entries_[used_entries_++];
  entry.span = {.tokens = span.tokens, .first_position = span.first_position, .state_slot = span.state_slot};
  entry.state = state;
  entry.recurrence = std::move(recurrence);
  save(state, entry.state_before);
  entry.inputs.resize(inputs.size());
  for (int index = 0; const Tensor& input : inputs)
    save(input.slice_rows(span.first_row, span.tokens), entry.inputs[index++]);
}

void ReplayLog::roll_back(Device& device, int state_slot, int position) const {
  for (const Entry& entry : std::span(entries_).first(used_entries_)) {
    SequenceSpan accepted = entry.span;
    accepted.tokens = position - accepted.first_position;
    if (accepted.state_slot != state_slot || accepted.tokens < 0 || accepted.tokens >= entry.span.tokens)
      continue;
    device.copy(entry.state_before, entry.state);
    if (accepted.tokens > 0) entry.recurrence(accepted, entry.inputs);
  }
}

}  // namespace cleave::layers

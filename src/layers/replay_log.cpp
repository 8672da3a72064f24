#include "layers/replay_log.hpp"

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/byte_size.hpp"

namespace cleave::layers {

void ReplayLog::clear() {
  watched_slots_.clear();
  entries_.clear();
  used_blocks_ = 0;
}

Tensor ReplayLog::save(Device& device, Tensor from) {
  // Many of a hybrid's states, so a block's end wastes little.
  constexpr std::int64_t kBlockBytes = 32 * kMiB;
  constexpr std::int64_t kAlignment = 256;
  const std::int64_t bytes = round_up(from.rows * row_bytes(from.dtype, from.cols), kAlignment);
  if (used_blocks_ == 0 || used_bytes_ + bytes > blocks_[used_blocks_ - 1].cols) {
    if (++used_blocks_ > blocks_.size()) blocks_.emplace_back();
    blocks_[used_blocks_ - 1].reshape(device, 1, static_cast<int>(std::max(bytes, kBlockBytes)), DType::int8);
    used_bytes_ = 0;
  }
  std::byte* place = blocks_[used_blocks_ - 1].data + std::exchange(used_bytes_, used_bytes_ + bytes);
  const Tensor saved = Tensor::contiguous(place, from.dtype, from.rows, from.cols);
  device.copy(from, saved);
  return saved;
}

void ReplayLog::record(Device& device, std::span<const SequenceSpan> spans, const CacheTensor& state,
                       std::initializer_list<Tensor> inputs, const Recurrence& recurrence) {
  for (const SequenceSpan& span : spans) {
    if (!watched_slots_.contains(span.state_slot)) continue;
    entries_.push_back({.span = {.tokens = span.tokens,
                                 .first_position = span.first_position,
                                 .state_slot = span.state_slot},
                        .state = state.block(span.state_slot),
                        .state_before = save(device, state.block(span.state_slot)),
                        .recurrence = recurrence});
    for (const Tensor& input : inputs)
      entries_.back().inputs.push_back(save(device, input.slice_rows(span.first_row, span.tokens)));
  }
}

void ReplayLog::roll_back(Device& device, int state_slot, int position) const {
  for (const Entry& entry : entries_) {
    SequenceSpan accepted = entry.span;
    accepted.tokens = position - accepted.first_position;
    if (accepted.state_slot != state_slot || accepted.tokens < 0 || accepted.tokens >= entry.span.tokens)
      continue;
    device.copy(entry.state_before, entry.state);
    if (accepted.tokens > 0) entry.recurrence({&accepted, 1}, entry.inputs);
  }
}

}  // namespace cleave::layers

#pragma once

#include <functional>
#include <initializer_list>
#include <set>
#include <span>
#include <vector>

#include "tensor/scratch.hpp"
#include "tensor/sequence.hpp"

namespace cleave::layers {

/// Takes recurrent state back to before a rejected draft. It keeps the state as it was before the drafts, and
/// the projections that went into it, so the accepted rows can be replayed without reading a weight.
class ReplayLog {
 public:
  /// Advances the spans' states by their tokens, each of which has a row in every input.
  using Recurrence = std::function<void(std::span<const SequenceSpan> spans, std::span<const Tensor> inputs)>;

  /// Keeps the memory.
  void clear();
  /// The sequence with this state slot has drafts.
  void watch(int state_slot) { watched_slots_.insert(state_slot); }

  /// Call it just before `recurrence` first takes `state` through `spans`. It notes those that are watched.
  void record(Device& device, std::span<const SequenceSpan> spans, const CacheTensor& state,
              std::initializer_list<Tensor> inputs, const Recurrence& recurrence);
  /// Leaves the slot's states as they were before the token at `position`, if that was recorded here.
  void roll_back(Device& device, int state_slot, int position) const;

 private:
  struct Entry {
    SequenceSpan span;
    Tensor state;
    Tensor state_before;
    std::vector<Tensor> inputs;
    Recurrence recurrence;
  };

  Tensor save(Device& device, Tensor from);

  std::set<int> watched_slots_;
  std::vector<Entry> entries_;
  // An arena, so that its memory is that of the fullest step, however the entries' sizes vary.
  std::vector<Scratch> blocks_;
  std::size_t used_blocks_ = 0;
  std::int64_t used_bytes_ = 0;  // of the last of those
};

}  // namespace cleave::layers

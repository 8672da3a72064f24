#include "ranks/pipeline.hpp"

#include <algorithm>

namespace cleave {

Pipeline::Pipeline(const Model& model, int layers, ModelContext& context, ExpertClient& experts,
                   std::span<Stage> stages)
    : model_(model), layers_(layers), context_(context), experts_(experts) {
  for (Stage& stage : stages) cursors_.push_back({&stage});
}

bool Pipeline::is_done() const {
  return std::ranges::all_of(cursors_, [this](const Cursor& cursor) { return cursor.layer == layers_; });
}

bool Pipeline::advance() {
  const bool exchanged = advance_transfers();
  Cursor* cursor = next_to_attend();
  if (cursor == nullptr) return exchanged;

  Stage& stage = *cursor->stage;
  if (cursor->layer == 0) model_.embed(context_, stage);
  model_.attend(context_, cursor->layer, stage);
  model_.route(context_, cursor->layer, stage);
  cursor->transfer = Transfer{cursor->layer, stage.normed, &stage.routes, stage.update};
  experts_.dispatch_send(*cursor->transfer);
  return true;
}

bool Pipeline::advance_transfers() {
  bool moved = experts_.combine_recv();
  for (Cursor& cursor : cursors_) {
    if (!cursor.transfer) continue;
    moved |= experts_.dispatch_send(*cursor.transfer);
    if (!cursor.transfer->is_done()) continue;
    model_.merge(context_, cursor.layer++, *cursor.stage);
    cursor.transfer.reset();
    moved = true;
  }
  return moved;
}

/// The stage that is furthest behind, of those that can go on. A stage may read the keys of the one before
/// it, and so attends at a layer only after that one has.
Pipeline::Cursor* Pipeline::next_to_attend() {
  Cursor* next = nullptr;
  int layers_open = layers_;
  for (Cursor& cursor : cursors_) {
    const bool can_go = !cursor.transfer && cursor.layer < layers_open;
    if (can_go && (next == nullptr || cursor.layer < next->layer)) next = &cursor;
    layers_open = cursor.layers_attended();
  }
  return next;
}

}  // namespace cleave

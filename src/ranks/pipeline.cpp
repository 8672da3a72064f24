#include "ranks/pipeline.hpp"

#include <algorithm>

namespace cleave::ranks {

Pipeline::Pipeline(Resources resources, StepKind kind, std::span<MicroBatch> ubatches)
    : rank_(resources), kind_(kind) {
  for (MicroBatch& ubatch : ubatches) cursors_.push_back({&ubatch, rank_.layers.first});
}

bool Pipeline::is_done() const {
  return std::ranges::all_of(cursors_,
                             [this](const Cursor& cursor) { return cursor.layer > rank_.layers.end; });
}

double Pipeline::progress() const {
  double layers = 0;
  for (const Cursor& cursor : cursors_) layers += std::min(cursor.layer, rank_.layers.end);
  return layers / rank_.layers.end / static_cast<double>(cursors_.size());
}

bool Pipeline::advance_turn(bool is_brief) {
  Cursor* cursor = next_to_attend();
  if (cursor == nullptr || !rank_.peers.is_idle()) return false;
  const std::int64_t start = rank_.profiler.now();
  bool goes_on = true;
  while (goes_on && rank_.peers.is_idle()) goes_on = run_phase(*cursor, is_brief);
  if (cursor->layer < rank_.layers.end) record(Span::Kind::attention, *cursor, start);
  if (cursor->phase == Phase::awaiting_combine) {
    cursor->sent_at = rank_.profiler.now();
    dispatch(*cursor, is_brief);
    if (cursor->transfer.rows.rows > 0) rank_.profiler.count_routes(cursor->layer, cursor->ubatch->routes);
  }
  is_in_turn_ = kind_ == StepKind::decode ? !is_done() : goes_on;
  // Otherwise a GPU could be handed a whole prefill at once, and the next decode step would queue behind it.
  if (kind_ != StepKind::decode && !is_in_turn_) rank_.context.device.finish();
  return true;
}

bool Pipeline::run_phase(Cursor& cursor, bool is_brief) {
  const models::Model& model = rank_.model;
  models::ModelContext& context = rank_.context;
  MicroBatch& ubatch = *cursor.ubatch;
  if (cursor.phase == Phase::ready) {
    if (cursor.layer == rank_.layers.first) model.embed(context, ubatch);
    if (model.look_up_ngrams(context, cursor.layer, ubatch)) gather_tokens(ubatch);
    cursor.phase = Phase::gathering_ngrams;
    return true;
  }
  if (cursor.phase == Phase::gathering_ngrams) {
    model.prepare(context, cursor.layer, ubatch);
    gather_tokens(ubatch);
    cursor.phase = Phase::gathering_tokens;
    return true;
  }
  if (cursor.layer == rank_.layers.end) {
    model.finish(context, ubatch);
    cursor = {&ubatch, rank_.layers.end + 1};
    return false;
  }
  if (cursor.phase == Phase::gathering_tokens) {
    model.begin_attention(context, cursor.layer, ubatch);
    cursor.attended_rows = 0;
    cursor.phase = Phase::attending;
  }
  if (cursor.phase == Phase::attending) return attend(cursor, is_brief);
  model.route(context, cursor.layer, ubatch);
  cursor.transfer = {cursor.layer, ubatch.normed, ubatch.routes.get(), ubatch.update, kind_};
  cursor.phase = Phase::awaiting_combine;
  return false;
}

bool Pipeline::attend(Cursor& cursor, bool is_brief) {
  MicroBatch& ubatch = *cursor.ubatch;
  int rows = ubatch.rows() - cursor.attended_rows;
  if (kind_ != StepKind::decode) {
    rows = std::min(rows, rank_.turn_size.rows(ubatch.end_position_from(cursor.attended_rows), is_brief));
  }
  rank_.model.attend(rank_.context, cursor.layer, ubatch, cursor.attended_rows, rows);
  cursor.attended_rows += rows;
  if (cursor.attended_rows < ubatch.rows()) return false;
  gather_heads(ubatch);
  cursor.phase = Phase::gathering_heads;
  return true;
}

bool Pipeline::dispatch(Cursor& cursor, bool is_brief) {
  const std::int64_t start = rank_.profiler.now();
  if (kind_ != StepKind::decode) cursor.transfer.unit_cost = rank_.turn_size.cost(is_brief);
  const bool progressed = rank_.experts.dispatch_send(cursor.transfer);
  if (progressed) record(Span::Kind::dispatch, cursor, start);
  return progressed;
}

void Pipeline::record(Span::Kind kind, const Cursor& cursor, std::int64_t start) {
  rank_.profiler.record({.kind = kind,
                         .layer = cursor.layer,
                         .ubatch = static_cast<int>(&cursor - cursors_.data()),
                         .rows = cursor.ubatch->own_rows(),
                         .start_microseconds = start,
                         .step = kind_});
}

void Pipeline::gather_tokens(MicroBatch& ubatch) {
  if (!ubatch.is_sharded()) return;
  const Tensor all = ubatch.gathered.reshape(rank_.context.device, ubatch.rows(), ubatch.normed.cols);
  const std::vector<Tensor> own(rank_.peers.shard().count, ubatch.normed);
  rank_.peers.swap_rows(own, ubatch.cut_by_shard(all));
}

void Pipeline::gather_heads(MicroBatch& ubatch) {
  if (!ubatch.is_sharded()) return;
  const int cols = ubatch.own_heads.cols;
  const Tensor all =
      ubatch.all_heads.reshape(rank_.context.device, ubatch.own_rows(), cols * rank_.peers.shard().count);
  std::vector<Tensor> incoming;
  for (int col = 0; col < all.cols; col += cols) incoming.push_back(all.slice_cols(col, cols));
  rank_.peers.swap_rows(ubatch.cut_by_shard(ubatch.own_heads), incoming);
}

bool Pipeline::advance_transfers(bool is_brief) {
  bool progressed = false;
  for (Cursor& cursor : cursors_) {
    if (cursor.phase == Phase::awaiting_combine) progressed |= dispatch(cursor, is_brief);
  }
  const std::int64_t start = rank_.profiler.now();
  bool has_combined = rank_.experts.combine_recv();
  for (Cursor& cursor : cursors_) {
    if (cursor.phase != Phase::awaiting_combine || !cursor.transfer.is_done()) continue;
    record(Span::Kind::away, cursor, cursor.sent_at);
    rank_.model.merge(rank_.context, cursor.layer++, *cursor.ubatch);
    cursor.phase = Phase::ready;
    has_combined = true;
  }
  if (has_combined) rank_.profiler.record({.kind = Span::Kind::combine, .start_microseconds = start});
  return progressed || has_combined;
}

/// Of the micro-batches that are ready, the one that is furthest behind. One may read the keys of the one
/// before it, and so attends at a layer only after that one has. Tensor-parallel ranks must all make the same
/// choice, so they skip none.
Pipeline::Cursor* Pipeline::next_to_attend() {
  if (rank_.peers.shard().count > 1) {
    Cursor& next = *std::ranges::min_element(cursors_, {}, &Cursor::layers_attended);
    return next.phase != Phase::awaiting_combine && next.layer <= rank_.layers.end ? &next : nullptr;
  }
  Cursor* next = nullptr;
  int layer_limit = rank_.layers.end + 1;
  for (Cursor& cursor : cursors_) {
    const bool can_go = cursor.phase != Phase::awaiting_combine && cursor.layer < layer_limit;
    if (can_go && (next == nullptr || cursor.layer < next->layer)) next = &cursor;
    layer_limit = cursor.layers_attended();
  }
  return next;
}

}  // namespace cleave::ranks

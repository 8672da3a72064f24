#include "ranks/pipeline.hpp"

#include <algorithm>
#include <utility>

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
  const int layer = cursor->layers_attended();
  bool goes_on = true;
  while (goes_on && rank_.peers.is_idle()) {
    goes_on = run_phase(*cursor, is_brief);
    for (const Gather& gather : std::exchange(cursor->ubatch->gathers, {})) rank_.peers.all_gather(gather);
    if (!rank_.peers.is_idle()) rank_.peers.advance();
  }
  if (layer < rank_.layers.end) record(Span::Kind::attention, *cursor, layer, start);
  if (cursor->phase == Phase::await_experts) {
    cursor->sent_at = rank_.profiler.now();
    dispatch(*cursor, is_brief);
    if (rank_.peers.shard().index == 0 && cursor->ubatch->rows() > 0)
      rank_.profiler.count_routes(cursor->layer, cursor->ubatch->routes);
  }
  is_in_turn_ = kind_ == StepKind::decode ? !is_done() : goes_on;
  // Otherwise a GPU could be handed a whole prefill at once, and the next decode step would queue behind it.
  if (kind_ != StepKind::decode && !is_in_turn_) rank_.context.device.finish();
  return true;
}

template <typename Work>
bool Pipeline::run_rows(Cursor& cursor, int max_rows, Phase next, const Work& work) {
  const int left = cursor.ubatch->rows() - cursor.rows_done;
  const Run rows{cursor.rows_done, kind_ == StepKind::decode ? left : std::min(left, max_rows)};
  work(rows);
  cursor.rows_done = rows.count < left ? rows.end() : 0;
  if (rows.count == left) cursor.phase = next;
  return rows.count == left;
}

bool Pipeline::run_phase(Cursor& cursor, bool is_brief) {
  const models::Model& model = rank_.model;
  models::ModelContext& context = rank_.context;
  ShardedExperts& experts = rank_.sharded_experts;
  MicroBatch& ubatch = *cursor.ubatch;
  const int layer = cursor.layer;
  const auto go_to = [&](Phase next) {
    cursor.phase = next;
    return true;
  };
  const auto in_blocks = [&](Phase next, const auto& work) {
    return run_rows(cursor, context.device.block_rows(), next, work);
  };

  switch (cursor.phase) {
    case Phase::look_up_tokens: model.look_up_tokens(context, ubatch); return go_to(Phase::embed);
    case Phase::embed: model.embed(context, ubatch); return go_to(Phase::look_up_ngrams);
    case Phase::look_up_ngrams: model.look_up_ngrams(context, layer, ubatch); return go_to(Phase::prepare);
    case Phase::prepare:
      model.prepare(context, layer, ubatch);
      if (layer < rank_.layers.end) return go_to(is_sharded() ? Phase::project_input : Phase::attend);
      model.finish(context, ubatch);
      ++cursor.layer;
      return false;
    case Phase::project_input:
      return in_blocks(Phase::attend, [&](Run rows) { model.project_input(context, layer, ubatch, rows); });
    case Phase::attend: return attend(cursor, is_brief);
    case Phase::project_output:
      return in_blocks(Phase::route, [&](Run rows) { model.project_output(context, layer, ubatch, rows); });
    case Phase::route: return route(cursor);
    case Phase::divide_routes:
      cursor.transfer = experts.divide(ubatch, cursor.division);
      cursor.transfer.step = kind_;
      cursor.phase = Phase::shared_gate_and_up;
      if (has_transfer(cursor)) dispatch(cursor, is_brief);
      return true;
    case Phase::shared_gate_and_up:
      in_blocks(Phase::await_experts,
                [&](Run rows) { experts.run_shared_gate_and_up(cursor.division, ubatch, rows); });
      return false;
    case Phase::await_experts: return false;
    case Phase::shared_down:
      if (!in_blocks(Phase::combine,
                     [&](Run rows) { experts.run_shared_down(cursor.division, ubatch, rows); }))
        return false;
      experts.share_results(cursor.division, ubatch);
      return true;
    case Phase::combine:
      experts.combine(cursor.division, ubatch);
      merge(cursor);
      return true;
  }
  return false;
}

bool Pipeline::attend(Cursor& cursor, bool is_brief) {
  MicroBatch& ubatch = *cursor.ubatch;
  if (cursor.rows_done == 0) rank_.model.begin_attention(rank_.context, cursor.layer, ubatch);
  const int max_rows = kind_ == StepKind::decode
                           ? 0
                           : rank_.turn_size.rows(ubatch.end_position_from(cursor.rows_done), is_brief);
  return run_rows(cursor, max_rows, is_sharded() ? Phase::project_output : Phase::route,
                  [&](Run rows) { rank_.model.attend(rank_.context, cursor.layer, ubatch, rows); });
}

bool Pipeline::route(Cursor& cursor) {
  MicroBatch& ubatch = *cursor.ubatch;
  rank_.model.route(rank_.context, cursor.layer, ubatch);
  if (is_sharded()) {
    rank_.sharded_experts.agree_on_routes(cursor.layer, ubatch, cursor.division, rank_.peers);
    cursor.phase = Phase::divide_routes;
    return true;
  }
  cursor.transfer = {cursor.layer, ubatch.normed, ubatch.routes.get(), ubatch.update, kind_};
  cursor.phase = Phase::await_experts;
  return false;
}

void Pipeline::merge(Cursor& cursor) const {
  rank_.model.merge(rank_.context, cursor.layer++, *cursor.ubatch);
  cursor.phase = Phase::look_up_ngrams;
}

/// The shared expert's first half overlaps the routed ones, unless those need the same cores.
bool Pipeline::has_transfer(const Cursor& cursor) const {
  return cursor.phase == Phase::await_experts ||
         (cursor.phase == Phase::shared_gate_and_up && !rank_.sharded_experts.shares_cores());
}

/// A leader begins a prefill's next turn only when every shard has its results. It would otherwise wait for
/// the slowest inside that turn, where no decode step can pass.
bool Pipeline::is_back_from_experts(const Cursor& cursor) {
  if (cursor.phase != Phase::await_experts || !cursor.transfer.is_done()) return false;
  const int barrier = index_of(cursor) * static_cast<int>(kStepKinds.size()) + static_cast<int>(kind_);
  return kind_ == StepKind::decode || rank_.peers.check_in(barrier);
}

bool Pipeline::dispatch(Cursor& cursor, bool is_brief) {
  const std::int64_t start = rank_.profiler.now();
  if (kind_ != StepKind::decode) cursor.transfer.unit_cost = rank_.turn_size.cost(is_brief);
  const bool progressed = rank_.experts.dispatch_send(cursor.transfer);
  if (progressed) record(Span::Kind::dispatch, cursor, cursor.layer, start);
  return progressed;
}

void Pipeline::record(Span::Kind kind, const Cursor& cursor, int layer, std::int64_t start) {
  // Which shards have routes at such a layer would reveal the token.
  if (kind != Span::Kind::attention && is_sharded() && rank_.sharded_experts.routes_by_token(layer)) return;
  rank_.profiler.record({.kind = kind,
                         .layer = layer,
                         .ubatch = index_of(cursor),
                         .rows = cursor.ubatch->rows(),
                         .start_microseconds = start,
                         .step = kind_});
}

bool Pipeline::advance_transfers(bool is_brief) {
  bool progressed = false;
  for (Cursor& cursor : cursors_) {
    if (has_transfer(cursor)) progressed |= dispatch(cursor, is_brief);
  }
  const std::int64_t start = rank_.profiler.now();
  bool has_combined = rank_.experts.combine_recv();
  for (Cursor& cursor : cursors_) {
    if (!is_back_from_experts(cursor)) continue;
    record(Span::Kind::away, cursor, cursor.layer, cursor.sent_at);
    // Shards must post their gathers in one order, so they go on only in a turn.
    if (is_sharded()) {
      cursor.phase = Phase::shared_down;
    } else {
      merge(cursor);
    }
    has_combined = true;
  }
  if (has_combined) rank_.profiler.record({.kind = Span::Kind::combine, .start_microseconds = start});
  return progressed || has_combined;
}

/// Of the micro-batches that are ready, the one that is furthest behind. One may read the keys of the one
/// before it, and so attends at a layer only after that one has. Tensor-parallel ranks must all make the same
/// choice, so they skip none.
Pipeline::Cursor* Pipeline::next_to_attend() {
  if (is_sharded()) {
    Cursor& next = *std::ranges::min_element(cursors_, {}, &Cursor::layers_attended);
    return next.phase != Phase::await_experts && next.layer <= rank_.layers.end ? &next : nullptr;
  }
  Cursor* next = nullptr;
  int layer_limit = rank_.layers.end + 1;
  for (Cursor& cursor : cursors_) {
    const bool can_go = cursor.phase != Phase::await_experts && cursor.layer < layer_limit;
    if (can_go && (next == nullptr || cursor.layer < next->layer)) next = &cursor;
    layer_limit = cursor.layers_attended();
  }
  return next;
}

}  // namespace cleave::ranks

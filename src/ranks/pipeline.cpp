#include "ranks/pipeline.hpp"

#include <algorithm>

namespace cleave::ranks {

Pipeline::Pipeline(const models::Model& model, int layers, models::ModelContext& context,
                   exchange::ExpertClient& experts, exchange::PeerGroup& peers, RankProfiler& profiler,
                   std::span<MicroBatch> ubatches)
    : model_(model),
      layers_(layers),
      context_(context),
      experts_(experts),
      peers_(peers),
      profiler_(profiler) {
  for (MicroBatch& ubatch : ubatches) cursors_.push_back({&ubatch});
}

bool Pipeline::is_done() const {
  return std::ranges::all_of(cursors_, [this](const Cursor& cursor) { return cursor.layer > layers_; });
}

bool Pipeline::advance() {
  bool progressed = advance_transfers();
  progressed |= peers_.advance();
  Cursor* cursor = next_to_attend();
  if (cursor == nullptr || !peers_.is_idle()) return progressed;
  const std::int64_t start = profiler_.now();
  do {
    run_phase(*cursor);
  } while (peers_.is_idle() && cursor->phase != Phase::awaiting_combine && cursor->phase != Phase::ready);
  if (cursor->layer < layers_) record(Span::Kind::attention, *cursor, start);
  if (cursor->phase == Phase::awaiting_combine) dispatch(*cursor);
  return true;
}

void Pipeline::run_phase(Cursor& cursor) {
  MicroBatch& ubatch = *cursor.ubatch;
  if (cursor.phase == Phase::ready) {
    if (cursor.layer == 0) model_.embed(context_, ubatch);
    model_.prepare(context_, cursor.layer, ubatch);
    gather_tokens(ubatch);
    cursor.phase = Phase::gathering_tokens;
  } else if (cursor.layer == layers_) {
    cursor = {&ubatch, layers_ + 1};
  } else if (cursor.phase == Phase::gathering_tokens) {
    model_.attend(context_, cursor.layer, ubatch);
    gather_heads(ubatch);
    cursor.phase = Phase::gathering_heads;
  } else {
    model_.route(context_, cursor.layer, ubatch);
    cursor.transfer = {cursor.layer, ubatch.normed, ubatch.routes.get(), ubatch.update};
    cursor.phase = Phase::awaiting_combine;
  }
}

void Pipeline::dispatch(Cursor& cursor) {
  cursor.sent_at = profiler_.now();
  experts_.dispatch_send(cursor.transfer);
  if (cursor.transfer.rows.rows > 0) profiler_.count_routes(cursor.layer, cursor.ubatch->routes);
  record(Span::Kind::dispatch, cursor, cursor.sent_at);
}

void Pipeline::record(Span::Kind kind, const Cursor& cursor, std::int64_t start) {
  profiler_.record(
      {kind, cursor.layer, static_cast<int>(&cursor - cursors_.data()), cursor.ubatch->own_rows(), start});
}

void Pipeline::gather_tokens(MicroBatch& ubatch) {
  if (!ubatch.is_sharded()) return;
  const Tensor all = ubatch.gathered.reshape(context_.device, ubatch.rows(), ubatch.normed.cols);
  const std::vector<Tensor> own(peers_.shard().count, ubatch.normed);
  peers_.swap_rows(own, ubatch.cut_by_shard(all));
}

void Pipeline::gather_heads(const MicroBatch& ubatch) {
  if (!ubatch.is_sharded()) return;
  const int cols = context_.own_heads.cols;
  const Tensor all =
      context_.all_heads.reshape(context_.device, ubatch.own_rows(), cols * peers_.shard().count);
  std::vector<Tensor> incoming;
  for (int col = 0; col < all.cols; col += cols) incoming.push_back(all.slice_cols(col, cols));
  peers_.swap_rows(ubatch.cut_by_shard(context_.own_heads), incoming);
}

bool Pipeline::advance_transfers() {
  const std::int64_t start = profiler_.now();
  bool progressed = experts_.combine_recv();
  for (Cursor& cursor : cursors_) {
    if (cursor.phase != Phase::awaiting_combine) continue;
    progressed |= experts_.dispatch_send(cursor.transfer);
    if (!cursor.transfer.is_done()) continue;
    record(Span::Kind::away, cursor, cursor.sent_at);
    model_.merge(context_, cursor.layer++, *cursor.ubatch);
    cursor.phase = Phase::ready;
    progressed = true;
  }
  if (progressed) profiler_.record({.kind = Span::Kind::combine, .start_microseconds = start});
  return progressed;
}

/// Of the micro-batches that are ready, the one that is furthest behind. One may read the keys of the one
/// before it, and so attends at a layer only after that one has. Tensor-parallel ranks must all make the same
/// choice, so they skip none.
Pipeline::Cursor* Pipeline::next_to_attend() {
  if (peers_.shard().count > 1) {
    Cursor& next = *std::ranges::min_element(cursors_, {}, &Cursor::layers_attended);
    return next.phase != Phase::awaiting_combine && next.layer <= layers_ ? &next : nullptr;
  }
  Cursor* next = nullptr;
  int layer_limit = layers_ + 1;
  for (Cursor& cursor : cursors_) {
    const bool can_go = cursor.phase == Phase::ready && cursor.layer < layer_limit;
    if (can_go && (next == nullptr || cursor.layer < next->layer)) next = &cursor;
    layer_limit = cursor.layers_attended();
  }
  return next;
}

}  // namespace cleave::ranks

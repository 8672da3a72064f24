#pragma once

#include <span>
#include <vector>

#include "exchange/expert_client.hpp"
#include "exchange/peer_group.hpp"
#include "models/model.hpp"
#include "ranks/profiler.hpp"
#include "ranks/sharded_experts.hpp"
#include "scheduler/turn_size.hpp"

namespace cleave::ranks {

using layers::MicroBatch;

/// Runs a step's micro-batches through the layers of one pass. While one is with the experts, another runs
/// attention. It does so in turns, between which other steps may run.
///
/// With tensor parallelism, every shard runs the same phases in the same order, and waits after each for the
/// gathers that it has made due.
class Pipeline {
 public:
  /// What a pass runs with.
  struct Resources {
    const models::Model& model;
    models::LayerRange layers;
    models::ModelContext& context;
    exchange::ExpertClient& experts;
    exchange::PeerGroup& peers;
    ShardedExperts& sharded_experts;
    RankProfiler& profiler;
    const scheduler::TurnSize& turn_size;
  };

  Pipeline(Resources resources, StepKind kind, std::span<MicroBatch> ubatches);

  bool is_done() const;
  /// The share of its layers that the target's pass has been through.
  double progress() const;
  /// Sends, runs local experts and merges, which needs no turn. Returns whether it did anything.
  bool advance_transfers(bool is_brief);

  /// Whether a turn would find work at once.
  bool is_ready() { return next_to_attend() != nullptr; }
  void begin_turn() { is_in_turn_ = true; }
  bool is_in_turn() const { return is_in_turn_; }
  /// Does whatever work of the turn is ready, and returns whether there was any.
  bool advance_turn(bool is_brief);

 private:
  /// A layer's phases, in order. Those that are marked run only under tensor parallelism.
  enum class Phase {
    look_up_tokens,  // before the first layer, as is the next
    embed,
    look_up_ngrams,
    prepare,
    project_input,  // sharded
    attend,
    project_output,  // sharded
    route,
    divide_routes,       // sharded
    shared_gate_and_up,  // sharded
    await_experts,
    shared_down,  // sharded
    combine,      // sharded
  };

  struct Cursor {
    MicroBatch* ubatch = nullptr;
    int layer = 0;  // `layers.end` is the final norm, and one more means done
    Phase phase = Phase::look_up_tokens;
    int rows_done = 0;  // in this phase
    exchange::Transfer transfer;
    ShardedExperts::Division division;
    std::int64_t sent_at = 0;  // for the profiler

    int layers_attended() const { return phase >= Phase::await_experts ? layer + 1 : layer; }
  };

  bool is_sharded() const { return rank_.peers.shard().count > 1; }
  Cursor* next_to_attend();
  /// Returns whether the cursor may go on in this turn.
  bool run_phase(Cursor& cursor, bool is_brief);
  /// Calls `work` for the next rows of the phase, and returns whether those were its last.
  template <typename Work>
  bool run_rows(Cursor& cursor, int max_rows, Phase next, const Work& work);
  bool attend(Cursor& cursor, bool is_brief);
  bool route(Cursor& cursor);
  bool has_transfer(const Cursor& cursor) const;
  bool is_back_from_experts(const Cursor& cursor);
  int index_of(const Cursor& cursor) const { return static_cast<int>(&cursor - cursors_.data()); }
  void merge(Cursor& cursor) const;
  bool dispatch(Cursor& cursor, bool is_brief);
  void record(Span::Kind kind, const Cursor& cursor, int layer, std::int64_t start);

  Resources rank_;
  StepKind kind_;
  std::vector<Cursor> cursors_;
  bool is_in_turn_ = false;
};

}  // namespace cleave::ranks

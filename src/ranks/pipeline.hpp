#pragma once

#include <span>
#include <vector>

#include "exchange/expert_client.hpp"
#include "exchange/peer_group.hpp"
#include "models/model.hpp"
#include "ranks/profiler.hpp"
#include "scheduler/turn_size.hpp"

namespace cleave::ranks {

using layers::MicroBatch;

/// Runs a step's micro-batches through the layers of one pass. While one is with the experts, another runs
/// attention. It does so in turns, between which other steps may run.
///
/// With tensor parallelism, each rank has some of a micro-batch's tokens and some of the heads. An all-gather
/// before attention gives it every token, and an all-to-all after it every head of its own tokens.
class Pipeline {
 public:
  /// What a pass runs with.
  struct Resources {
    const models::Model& model;
    models::LayerRange layers;
    models::ModelContext& context;
    exchange::ExpertClient& experts;
    exchange::PeerGroup& peers;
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
  enum class Phase {
    ready,
    gathering_ngrams,
    gathering_tokens,
    attending,
    gathering_heads,
    awaiting_combine
  };

  struct Cursor {
    MicroBatch* ubatch = nullptr;
    int layer = 0;  // `layers.end` is the final norm, and one more means done
    Phase phase = Phase::ready;
    int attended_rows = 0;
    exchange::Transfer transfer;
    std::int64_t sent_at = 0;  // for the profiler

    int layers_attended() const { return phase == Phase::awaiting_combine ? layer + 1 : layer; }
  };

  Cursor* next_to_attend();
  /// Returns whether the cursor may go on in this turn.
  bool run_phase(Cursor& cursor, bool is_brief);
  bool attend(Cursor& cursor, bool is_brief);
  bool dispatch(Cursor& cursor, bool is_brief);
  void record(Span::Kind kind, const Cursor& cursor, std::int64_t start);
  void gather_tokens(MicroBatch& ubatch);
  void gather_heads(MicroBatch& ubatch);

  Resources rank_;
  StepKind kind_;
  std::vector<Cursor> cursors_;
  bool is_in_turn_ = false;
};

}  // namespace cleave::ranks

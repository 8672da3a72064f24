#pragma once

#include <optional>
#include <span>
#include <vector>

#include "exchange/expert_client.hpp"
#include "exchange/peer_group.hpp"
#include "models/model.hpp"
#include "ranks/profiler.hpp"

namespace cleave::ranks {

/// Takes a step's micro-batches through the layers. While one micro-batch's rows are with the experts,
/// another attends.
///
/// In a replica of several ranks, each has some of a micro-batch's tokens and some of the heads. Before
/// attention they gather all tokens, and after it each gets all heads of its own tokens.
class Pipeline {
 public:
  Pipeline(const models::Model& model, int layers, models::ModelContext& context,
           exchange::ExpertClient& experts, exchange::PeerGroup& peers, RankProfiler& profiler,
           std::span<layers::MicroBatch> ubatches);

  bool is_done() const;
  /// Moves whatever can move, and returns whether anything could.
  bool advance();

 private:
  enum class Phase { ready, gathering_tokens, gathering_heads, with_experts };

  struct Cursor {
    layers::MicroBatch* ubatch = nullptr;
    int layer = 0;  // the head counts as one more
    Phase phase = Phase::ready;
    exchange::Transfer transfer;
    std::int64_t sent_at = 0;  // for the logbook

    int layers_attended() const { return phase == Phase::with_experts ? layer + 1 : layer; }
  };

  bool advance_transfers();
  Cursor* next_to_attend();
  void run_phase(Cursor& cursor);
  void dispatch(Cursor& cursor);
  void note(Span::Kind kind, const Cursor& cursor, std::int64_t start);
  void gather_tokens(layers::MicroBatch& ubatch);
  void gather_heads(const layers::MicroBatch& ubatch);

  const models::Model& model_;
  int layers_;
  models::ModelContext& context_;
  exchange::ExpertClient& experts_;
  exchange::PeerGroup& peers_;
  RankProfiler& profiler_;
  std::vector<Cursor> cursors_;
};

}  // namespace cleave::ranks

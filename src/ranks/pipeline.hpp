#pragma once

#include <span>
#include <vector>

#include "exchange/expert_client.hpp"
#include "exchange/peer_group.hpp"
#include "models/model.hpp"
#include "ranks/profiler.hpp"

namespace cleave::ranks {

using layers::MicroBatch;

/// Runs a step's micro-batches through the layers. While one is with the experts, another runs attention.
///
/// With tensor parallelism, each rank has some of a micro-batch's tokens and some of the heads. An all-gather
/// before attention gives it every token, and an all-to-all after it every head of its own tokens.
class Pipeline {
 public:
  Pipeline(const models::Model& model, int layers, models::ModelContext& context,
           exchange::ExpertClient& experts, exchange::PeerGroup& peers, RankProfiler& profiler,
           std::span<MicroBatch> ubatches);

  bool is_done() const;
  /// Does whatever work is ready, and returns whether there was any.
  bool advance();

 private:
  enum class Phase { ready, gathering_tokens, gathering_heads, awaiting_combine };

  struct Cursor {
    MicroBatch* ubatch = nullptr;
    int layer = 0;  // `layers_` is the final norm, and one more means done
    Phase phase = Phase::ready;
    exchange::Transfer transfer;
    std::int64_t sent_at = 0;  // for the profiler

    int layers_attended() const { return phase == Phase::awaiting_combine ? layer + 1 : layer; }
  };

  bool advance_transfers();
  Cursor* next_to_attend();
  void run_phase(Cursor& cursor);
  void dispatch(Cursor& cursor);
  void record(Span::Kind kind, const Cursor& cursor, std::int64_t start);
  void gather_tokens(MicroBatch& ubatch);
  void gather_heads(const MicroBatch& ubatch);

  const models::Model& model_;
  int layers_;
  models::ModelContext& context_;
  exchange::ExpertClient& experts_;
  exchange::PeerGroup& peers_;
  RankProfiler& profiler_;
  std::vector<Cursor> cursors_;
};

}  // namespace cleave::ranks

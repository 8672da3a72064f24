#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "protocol/turn.hpp"
#include "ranks/block_copier.hpp"
#include "ranks/pipeline.hpp"
#include "ranks/rank.hpp"

namespace cleave::ranks {

/// An attention rank's model runner: it owns the weights and the KV cache, and runs steps on them, up to one
/// of each kind at a time.
class StepRunner {
 public:
  /// Logits are computed for this many tokens at once, as all those of a scored prompt could take gigabytes.
  static constexpr int kLogitRows = 48;

  StepRunner(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
             const protocol::Assignment& assignment, RankProfiler& profiler);

  const models::ModelShape& shape() const { return shape_; }
  protocol::CacheSize cache_size() const { return cache_size_; }
  cache::CacheCapacity cache_capacity() const {
    return {.pages = cache_size_.pages,
            .page_tokens = shape_.cache.page_tokens,
            .state_slots = cache_size_.state_slots,
            .reuses_prefixes = reuses_prefixes_,
            .lookahead = shape_.drafter ? 1 : 0};
  }
  exchange::PeerGroup& peers() { return peers_; }
  const BlockCopier& copier() const { return copier_; }
  void attach(const protocol::Connect& link_info, std::shared_ptr<transport::Link> link);
  exchange::ResidentExperts& residents() { return residents_; }
  exchange::ExpertClient& expert_client() { return experts_; }
  /// Adds what it has counted since the last call.
  void report_metrics(protocol::Status& status);

  bool is_running() const { return most_urgent().has_value(); }
  bool is_running(StepKind kind) const { return steps_[kind].pipeline.has_value(); }
  /// Whether a turn of a running step would find work at once.
  bool is_ready(StepKind kind) { return pipeline_of(kind).is_ready(); }
  /// The share of its layers that a running step has been through.
  double progress(StepKind kind) { return pipeline_of(kind).progress(); }

  /// For a copy, the leader gives its `entry`, which must outlast the turn.
  void begin(protocol::Turn turn, std::span<int> entry = {});
  bool is_in_turn() const { return turn_ || copier_.is_busy() || gathers_logits_; }
  /// Does whatever work is ready, and returns whether there was any. Between turns, that is the transfers of
  /// the most urgent step.
  bool advance();

  /// The last pass of that kind of step.
  const protocol::StepPlan& plan(StepKind kind) const { return steps_[kind].plan; }
  /// Of its last turn that asked for any. Only the leader has them all.
  Tensor logits(StepKind kind) const { return steps_[kind].logits; }
  /// See Model::condition_on.
  void condition_drafts_on(std::span<const TokenId> previous, Tensor logits) {
    models_.drafter->condition_on(context_, previous, logits);
  }

 private:
  struct Step {
    protocol::StepPlan plan;
    std::vector<MicroBatch> ubatches;  // the plan's come first; the rest keep their buffers for reuse
    std::optional<Pipeline> pipeline;
    Scratch logits;
  };

  std::span<MicroBatch> ubatches(StepKind kind) {
    return std::span(steps_[kind].ubatches).first(steps_[kind].plan.ubatches.size());
  }
  void dry_run(MicroBatch& ubatch, int tokens);
  void start(StepKind kind, protocol::StepPlan plan);
  void fill(MicroBatch& ubatch, const protocol::StepPlan& plan,
            std::span<const protocol::StepPlan::Chunk> chunks);
  void begin_logits(Step& step, const protocol::LogitRows& wanted);
  Pipeline& pipeline_of(StepKind kind);
  std::optional<StepKind> most_urgent() const;

  exchange::PeerGroup peers_;
  RankProfiler& profiler_;
  bool roles_share_cores_, reuses_prefixes_;
  models::ModelShape shape_;
  protocol::CacheSize cache_size_;
  models::ModelContext context_;
  BlockCopier copier_;
  models::Models models_;
  exchange::HeldExperts local_experts_;
  exchange::ResidentExperts residents_;
  exchange::ExpertClient experts_;
  ShardedExperts sharded_experts_;

  scheduler::TurnSize turn_size_;
  ByStepKind<Step> steps_;
  std::optional<StepKind> turn_;
  bool gathers_logits_ = false;
  bool is_brief_ = false;  // as the last turn was
};

/// The window between two ranks of a replica.
std::int64_t peer_window_bytes(const models::ModelShape& shape);

}  // namespace cleave::ranks

#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "ranks/batch_sampler.hpp"
#include "ranks/disk_cache.hpp"
#include "ranks/speculator.hpp"
#include "ranks/step_runner.hpp"
#include "scheduler/decode_pacer.hpp"
#include "scheduler/scheduler.hpp"

namespace cleave::ranks {

/// The leader of a replica, and without tensor parallelism its only rank. It owns the requests and runs the
/// engine loop: take commands, schedule a step, run the layers, sample, draft.
///
/// A step of each kind may be in flight, and only the most urgent of them advances. A prefill does so in
/// short turns, so the others run from the first layer to the last between two of them.
class AttentionRank final : public Rank {
 public:
  AttentionRank(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
                const protocol::Assignment& assignment, const RankIo& io);

  std::optional<double> wake_at() const override { return wake_at_; }
  protocol::CacheSize cache_size() const override { return runner_.cache_size(); }
  bool is_mid_step() const override { return runner_.is_running(); }
  exchange::ResidentExperts* residents() override { return &runner_.residents(); }
  exchange::ExpertClient* expert_client() override { return &runner_.expert_client(); }
  const cache::CacheManager& cache() const { return scheduler_.cache(); }

 private:
  /// A row that needs logits.
  struct Output {
    RequestId owner = 0;
    int ubatch = 0;
    int row = 0;  // among the micro-batch's outputs
  };

  /// A step, from its scheduling until its outputs are sampled and the drafter has had its passes.
  struct Step {
    std::vector<scheduler::Scheduler::ScheduledTokens> slices;  // empty if there is no step
    double started_at = 0;
    std::optional<double> sampled_at;
    double reported_progress = 0;
    std::deque<Output> unsampled;
    std::vector<RequestId> logit_owners;  // of the rows whose logits have been asked for
    RequestUpdates updates;
  };

  bool work() override;
  void attach(const protocol::Connect& link_info, std::shared_ptr<transport::Link> link) override {
    runner_.attach(link_info, std::move(link));
  }
  void enqueue(protocol::Command command) override { commands_.push_back(std::move(command)); }
  void report_metrics(protocol::Status& status) override;

  void handle_commands();
  void admit(protocol::Submit submit);
  void remove(RequestId id);

  bool work_on_disk();
  void report_unsaved();

  void pause_for_mask(RequestId id);
  bool prepare_a_mask();

  std::optional<StepKind> choose_step();
  bool is_mid_step_beside(StepKind kind) const;
  bool try_start(StepKind kind);
  protocol::StepPlan plan(Step& step);
  void take_turn(protocol::Turn turn);
  void begin(protocol::Turn turn, std::span<int> entry = {});
  void report_progress(Step& step, double progress);
  /// Does the next thing for a step that no pass is running for.
  void conclude(StepKind kind);
  void sample(StepKind kind);
  void ask_for_logits(StepKind kind);
  void finish(StepKind kind);

  Device& device_;
  protocol::Settings settings_;
  grammar::GrammarCache grammars_;
  StepRunner runner_;
  scheduler::Scheduler scheduler_;
  scheduler::DecodePacer pacer_;
  BatchSampler sampler_;
  std::optional<DiskCache> disk_;
  std::optional<double> copies_end_at_;  // from the first copy after a step's turn
  protocol::Unsaved reported_unsaved_;

  std::vector<protocol::Command> commands_;
  Requests requests_;
  Speculator speculator_;
  std::set<RequestId> not_begun_;
  std::deque<RequestId> awaiting_masks_;
  RequestId last_admitted_ = 0;
  bool is_busy_ = false;
  ByStepKind<Step> steps_;
  std::optional<double> wake_at_;
  // The encoded turn, which must outlive its broadcast to the followers.
  int turn_bytes_ = 0;
  std::vector<int> turn_words_;
  std::uint64_t reported_preemptions_ = 0;
};

/// Shard 0 is an AttentionRank, and the others are FollowerRanks.
std::unique_ptr<Rank> make_attention_rank(const Architecture& architecture, const Checkpoint& checkpoint,
                                          Device& device, const protocol::Assignment& assignment,
                                          const RankIo& io);

}  // namespace cleave::ranks

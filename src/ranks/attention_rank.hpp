#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "ranks/request_state.hpp"
#include "ranks/step_runner.hpp"
#include "scheduler/scheduler.hpp"

namespace cleave::ranks {

/// The leader of a replica, and without tensor parallelism its only rank. It owns the requests and runs the
/// engine loop: take commands, schedule a step, run the layers, sample.
class AttentionRank final : public Rank {
 public:
  /// Logits are computed for this many tokens at once, as all those of a scored prompt could take gigabytes.
  static constexpr int kLogitRows = 48;

  AttentionRank(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
                const protocol::Assignment& assignment, RankIo io);

  protocol::CacheSize cache_size() const override { return runner_.cache_size(); }
  bool is_mid_step() const override { return runner_.is_running(); }
  exchange::ResidentExperts* residents() override { return &runner_.residents(); }
  const cache::CacheManager& cache() const { return scheduler_.cache(); }

 private:
  using ScheduledTokens = scheduler::Scheduler::ScheduledTokens;
  using RequestUpdates = std::span<std::pair<RequestId, GenerationUpdate>>;

  bool work() override;
  void attach(const protocol::Connect& link_info, std::shared_ptr<transport::Link> link) override {
    runner_.attach(link_info, std::move(link));
  }
  void enqueue(protocol::Command command) override { commands_.push_back(std::move(command)); }
  void report_metrics(protocol::Status& status) override;

  void handle_commands();
  void admit(protocol::Submit submit);
  std::vector<ScheduledTokens> schedule();
  void report_begun(std::span<const ScheduledTokens> step);
  protocol::StepPlan plan(std::span<const ScheduledTokens> step);
  void start(protocol::StepPlan plan);
  void sample_outputs(MicroBatch& ubatch, std::span<const RequestId> owners, protocol::Updates& updates);
  /// Both sample from `logits_`. False if the host needs the whole rows.
  bool sample_on_device(RequestUpdates requests);
  void sample_on_host(RequestUpdates requests, std::span<const int> first_rows);
  void fail_overflowed(RequestId id, GenerationUpdate& update);
  void consume(RequestId id, std::span<const float> logits, GenerationUpdate& update);
  void finish_step();
  void remove(RequestId id);

  Device& device_;
  protocol::Settings settings_;
  grammar::GrammarCache grammars_;
  StepRunner runner_;
  scheduler::Scheduler scheduler_;

  std::vector<protocol::Command> commands_;
  std::map<RequestId, RequestState> requests_;
  std::set<RequestId> not_begun_;
  RequestId last_admitted_ = 0;
  bool is_busy_ = false;
  std::vector<RequestId> owner_of_output_;  // the request of each row of logits
  // The step's encoded plan, which must outlive its broadcast to the followers.
  int plan_bytes_ = 0;
  std::vector<int> plan_words_;
  Scratch logits_;
  std::vector<float> host_logits_;
  std::mutex overflow_mutex_;  // lets sampling tasks tell the scheduler of an overflow
  std::uint64_t reported_preemptions_ = 0;
};

/// Shard 0 is an AttentionRank, and the others are FollowerRanks.
std::unique_ptr<Rank> make_attention_rank(const Architecture& architecture, const Checkpoint& checkpoint,
                                          Device& device, const protocol::Assignment& assignment, RankIo io);

}  // namespace cleave::ranks

#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "ranks/rank.hpp"
#include "ranks/request_state.hpp"
#include "ranks/step_runner.hpp"
#include "scheduler/scheduler.hpp"

namespace cleave::ranks {

/// The first rank of a replica, and often its only one. It owns the requests, and its work is a cycle: take
/// commands, schedule, run the layers, sample.
class AttentionRank final : public Rank {
 public:
  /// Logits are made for so many tokens at once: all those of a scored prompt could take gigabytes.
  static constexpr int kLogitRows = 48;

  AttentionRank(const models::Architecture& architecture, const checkpoint::Checkpoint& checkpoint,
                Device& device, const protocol::Settings& settings, RankIo io);

  protocol::CacheSize cache_size() const override { return runner_.cache_size(); }
  bool is_mid_step() const override { return runner_.is_running(); }
  exchange::ResidentExperts* residents() override { return &runner_.residents(); }
  const cache::CacheManager& cache() const { return scheduler_.cache(); }

 private:
  bool work() override;
  void attach(const protocol::Connect& order, std::shared_ptr<transport::Link> link) override {
    runner_.attach(order, std::move(link));
  }
  void take(protocol::Command command) override { commands_.push_back(std::move(command)); }
  void describe(protocol::Status& status) override;

  void obey_commands();
  void admit(protocol::Submit submit);
  std::vector<scheduler::Scheduler::Slice> schedule();
  void announce(std::span<const scheduler::Scheduler::Slice> step);
  StepPlan plan(std::span<const scheduler::Scheduler::Slice> step);
  void start(StepPlan plan);
  void sample(layers::MicroBatch& ubatch, std::span<const RequestId> owners, protocol::Updates& updates);
  /// From `logits_`. Empty if the host needs the whole rows.
  std::vector<TokenId> sample_on_device(std::span<const RequestId> owners);
  void fail_overflowed(RequestId id, GenerationUpdate& update);
  void consume(RequestId id, std::span<const float> logits, GenerationUpdate& update);
  void finish_step();
  void forget(RequestId id);

  Device& device_;
  protocol::Settings settings_;
  grammar::Grammars grammars_;
  StepRunner runner_;
  scheduler::Scheduler scheduler_;

  std::vector<protocol::Command> commands_;
  std::map<RequestId, RequestState> requests_;
  std::set<RequestId> yet_to_begin_;
  RequestId last_admitted_ = 0;
  bool is_busy_ = false;
  std::vector<RequestId> owner_of_output_;  // micro-batch after micro-batch
  // The step's plan, on its way to the replica's other ranks.
  int plan_length_ = 0;
  std::vector<int> plan_words_;
  Scratch logits_;
  std::vector<float> host_logits_;
  std::uint64_t described_preemptions_ = 0;
};

/// Shard 0 is an AttentionRank, and the others follow it.
std::unique_ptr<Rank> make_attention_rank(const models::Architecture& architecture,
                                          const checkpoint::Checkpoint& checkpoint, Device& device,
                                          const protocol::Settings& settings, int shard, RankIo io);

}  // namespace cleave::ranks

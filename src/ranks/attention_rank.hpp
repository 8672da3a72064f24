#pragma once

#include <map>
#include <memory>
#include <vector>

#include "ranks/rank.hpp"
#include "ranks/request_state.hpp"
#include "ranks/step_runner.hpp"
#include "scheduler/scheduler.hpp"

namespace cleave {

/// The first rank of a replica, and often its only one. It owns the requests, and its work is a cycle: take
/// commands, schedule, run the layers, sample.
class AttentionRank final : public Rank {
 public:
  AttentionRank(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
                const Settings& settings, FrontEnd& front_end, const AttentionLinks& links);

  bool step() override;
  const Channels& channels() const override { return runner_.channels(); }
  protocol::CacheSize cache_size() const override { return runner_.cache_size(); }
  const CacheManager& cache() const { return scheduler_.cache(); }

 private:
  void take_commands();
  std::vector<Scheduler::Slice> schedule();
  StepPlan plan(std::span<const Scheduler::Slice> step);
  void start(StepPlan plan);
  void sample(Stage& stage, std::span<const RequestId> owners, protocol::Updates& updates);
  void finish_step();
  void forget(RequestId id);

  Device& device_;
  FrontEnd& front_end_;
  Settings settings_;
  StepRunner runner_;
  Scheduler scheduler_;

  std::map<RequestId, RequestState> requests_;
  std::vector<RequestId> owner_of_output_;  // stage after stage
  // The step's plan, on its way to the replica's other ranks.
  int plan_length_ = 0;
  std::vector<int> plan_words_;
  Scratch logits_;
  std::vector<float> host_logits_;
};

/// Shard 0 is an AttentionRank, and the others follow it.
std::unique_ptr<Rank> make_attention_rank(const Architecture& architecture, const Checkpoint& checkpoint,
                                          Device& device, const Settings& settings, FrontEnd& front_end,
                                          Channels to_ffn, int shard, Channels peers);

}  // namespace cleave

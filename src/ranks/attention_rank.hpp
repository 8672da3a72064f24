#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "ranks/pipeline.hpp"
#include "ranks/rank.hpp"
#include "ranks/request_state.hpp"
#include "scheduler/scheduler.hpp"

namespace cleave {

/// Owns the requests and the KV cache. Its work is a cycle: take commands, schedule, run the layers, sample.
class AttentionRank final : public Rank {
 public:
  AttentionRank(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
                const Settings& settings, FrontEnd& front_end, Channels channels);

  bool step() override;
  const Channels& channels() const override { return experts_.channels(); }
  protocol::CacheSize cache_size() const override { return cache_size_; }
  const CacheManager& cache() const { return scheduler_.cache(); }

 private:
  void take_commands();
  std::vector<Scheduler::Slice> schedule();
  std::span<Stage> fill_stages(std::span<const Scheduler::Slice> step);
  void sample(Stage& stage, std::span<const RequestId> owners, protocol::Updates& updates);
  void finish_step();
  void forget(RequestId id);

  Device& device_;
  FrontEnd& front_end_;
  Settings settings_;
  ModelShape shape_;
  protocol::CacheSize cache_size_;
  ModelContext context_;
  Scheduler scheduler_;
  std::unique_ptr<const Model> model_;
  Placement placement_;
  HeldExperts local_experts_;
  ExpertClient experts_;

  std::map<RequestId, RequestState> requests_;
  std::vector<Stage> stages_;               // the step's come first; the rest keep their memory
  std::vector<RequestId> owner_of_output_;  // stage after stage
  std::optional<Pipeline> pipeline_;
  Scratch logits_;
  std::vector<float> host_logits_;
};

}  // namespace cleave

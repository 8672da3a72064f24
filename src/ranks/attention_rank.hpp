#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "ranks/forward_pass.hpp"
#include "ranks/rank.hpp"
#include "ranks/request_state.hpp"
#include "scheduler/scheduler.hpp"

namespace cleave {

/// Owns the requests and the KV cache. Its work is a cycle: take commands, schedule, run the layers, sample.
class AttentionRank final : public Rank {
 public:
  AttentionRank(const Architecture& architecture, const WeightLoader& loader, const Settings& settings,
                FrontEnd& front_end, Channels channels);

  bool step() override;
  const Channels& channels() const override { return experts_.channels(); }
  protocol::CacheSize cache_size() const override { return cache_size_; }
  int free_pages() const { return scheduler_.free_pages(); }

 private:
  void take_commands();
  bool schedule_stage();
  void sample_outputs();
  void forget(RequestId id);

  Device& device_;
  FrontEnd& front_end_;
  ModelShape shape_;
  protocol::CacheSize cache_size_;
  KvCache cache_;
  Scheduler scheduler_;
  std::unique_ptr<const Model> model_;
  Placement placement_;
  HeldExperts local_experts_;
  ExpertClient experts_;

  std::map<RequestId, RequestState> requests_;
  Stage stage_;
  std::vector<RequestId> owner_of_output_;
  std::optional<ForwardPass> pass_;
  Scratch logits_;
  std::vector<float> host_logits_;
};

}  // namespace cleave

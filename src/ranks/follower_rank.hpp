#pragma once

#include "ranks/step_runner.hpp"

namespace cleave::ranks {

/// A tensor-parallel rank other than the leader. It knows nothing of requests, and takes the turns that it is
/// sent.
class FollowerRank final : public Rank {
 public:
  FollowerRank(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
               const protocol::Assignment& assignment, const RankIo& io)
      : Rank(io, device, architecture.shape().layers, assignment.placement),
        runner_(architecture, checkpoint, device, assignment, profiler()) {
    receive_turn_size();
  }

  protocol::CacheSize cache_size() const override { return runner_.cache_size(); }
  bool is_mid_step() const override { return runner_.is_running(); }
  exchange::ResidentExperts* residents() override { return &runner_.residents(); }
  exchange::ExpertClient* expert_client() override { return &runner_.expert_client(); }

 private:
  bool work() override;
  void attach(const protocol::Connect& link_info, std::shared_ptr<transport::Link> link) override {
    runner_.attach(link_info, std::move(link));
  }
  void report_metrics(protocol::Status& status) override { runner_.report_metrics(status); }

  void receive_turn_size();

  StepRunner runner_;
  // A turn arrives as its size, and then its bytes, padded to whole words.
  int turn_bytes_ = 0;
  std::vector<int> turn_words_;
};

}  // namespace cleave::ranks

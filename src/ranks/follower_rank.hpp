#pragma once

#include "ranks/rank.hpp"
#include "ranks/step_runner.hpp"

namespace cleave::ranks {

/// Any but the first rank of a replica. It knows nothing of requests, and runs the steps that it is sent.
class FollowerRank final : public Rank {
 public:
  FollowerRank(const models::Architecture& architecture, const checkpoint::Checkpoint& checkpoint,
               Device& device, const protocol::Settings& settings, int shard, RankIo io)
      : Rank(io, device, architecture.shape().layers),
        runner_(architecture, checkpoint, device, settings, shard, profiler()) {
    await_length();
  }

  protocol::CacheSize cache_size() const override { return runner_.cache_size(); }
  bool is_mid_step() const override { return runner_.is_running(); }
  exchange::ResidentExperts* residents() override { return &runner_.residents(); }

 private:
  bool work() override;
  void attach(const protocol::Connect& order, std::shared_ptr<transport::Link> link) override {
    runner_.attach(order, std::move(link));
  }
  void describe(protocol::Status& status) override { runner_.describe(status); }

  void await_length();

  StepRunner runner_;
  // A plan comes as its length, and then its words.
  int length_ = 0;
  std::vector<int> words_;
};

}  // namespace cleave::ranks

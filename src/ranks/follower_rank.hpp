#pragma once

#include "ranks/rank.hpp"
#include "ranks/step_runner.hpp"

namespace cleave {

/// Any but the first rank of a replica. It knows nothing of requests, and runs the steps that it is sent.
class FollowerRank final : public Rank {
 public:
  FollowerRank(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
               const Settings& settings, const AttentionLinks& links)
      : runner_(architecture, checkpoint, device, settings, links) {
    await_length();
  }

  bool step() override;
  const Channels& channels() const override { return runner_.channels(); }
  protocol::CacheSize cache_size() const override { return runner_.cache_size(); }

 private:
  void await_length();

  StepRunner runner_;
  // A plan comes as its length, and then its words.
  int length_ = 0;
  std::vector<int> words_;
};

}  // namespace cleave

#pragma once

#include <map>

#include "exchange/expert_server.hpp"
#include "models/model.hpp"
#include "ranks/rank.hpp"
#include "scheduler/expert_queue.hpp"

namespace cleave {

/// Holds some experts, and runs them on whatever arrives from any attention rank. It knows nothing of
/// requests.
class FfnRank final : public Rank {
 public:
  /// `unit_cost` is the multiply-adds after which it looks for new items.
  FfnRank(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
          const Settings& settings, int index, Channels channels, double unit_cost);

  bool step() override;
  const Channels& channels() const override { return server_.channels(); }

 private:
  Device& device_;
  ModelShape shape_;
  Placement placement_;
  HeldExperts experts_;
  ExpertServer server_;
  ExpertQueue queue_;
  std::map<ExpertQueue::ItemId, ExpertServer::Work> work_;
  ExpertQueue::ItemId last_id_ = 0;
};

/// A few milliseconds' worth, or no limit if there is no second attention rank to keep waiting.
double default_unit_cost(int attention_ranks, int threads);

}  // namespace cleave

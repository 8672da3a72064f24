#pragma once

#include <map>

#include "exchange/expert_server.hpp"
#include "ranks/expert_store.hpp"
#include "ranks/rank.hpp"
#include "scheduler/expert_queue.hpp"

namespace cleave::ranks {

/// Holds one expert partition, and runs it on the rows that any attention rank dispatches. It is stateless:
/// it knows nothing of requests.
class FfnRank final : public Rank {
 public:
  /// `unit_cost` is the multiply-adds after which it looks for new items, while they keep coming.
  FfnRank(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
          const protocol::ExpertConfig& config, int partition, double unit_cost, const RankIo& io,
          ExpertLoader* loader = nullptr);

  void report_loaded(const protocol::Loaded& loaded) override;
  const ExpertStore& experts() const { return experts_; }

 private:
  bool work() override;
  void enqueue(protocol::Command command) override;
  bool follow_placement();
  void answer_assignment();
  bool run_unit();
  void attach(const protocol::Connect& /*link_info*/, std::shared_ptr<transport::Link> link) override {
    server_.connect(std::move(link));
  }

  Device& device_;
  models::ModelShape shape_;
  ExpertStore experts_;
  protocol::Loaded loaded_;  // as at the start
  bool owes_loaded_ = false;
  exchange::ExpertServer server_;
  scheduler::ExpertQueue queue_;
  std::map<scheduler::ExpertQueue::ItemId, exchange::ExpertServer::Work> work_;
  scheduler::ExpertQueue::ItemId last_id_ = 0;
};

/// A few milliseconds of work, in multiply-adds.
inline double default_unit_cost(int threads) { return 0x1p29 * threads; }
constexpr double kGpuUnitCost = 0x1p37;

}  // namespace cleave::ranks

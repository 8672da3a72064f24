#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "protocol/step_plan.hpp"
#include "ranks/pipeline.hpp"
#include "ranks/rank.hpp"

namespace cleave::ranks {

/// An attention rank's model runner: it owns the weights and the KV cache, and runs one step on them.
class StepRunner {
 public:
  StepRunner(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
             const protocol::Assignment& assignment, RankProfiler& profiler);

  const models::ModelShape& shape() const { return shape_; }
  protocol::CacheSize cache_size() const { return cache_size_; }
  exchange::PeerGroup& peers() { return peers_; }
  void attach(const protocol::Connect& link_info, std::shared_ptr<transport::Link> link);
  exchange::ResidentExperts& residents() { return residents_; }
  /// Adds what it has counted since the last call.
  void report_metrics(protocol::Status& status);

  bool is_running() const { return pipeline_.has_value(); }
  void start(protocol::StepPlan plan);
  /// Does whatever work is ready, and returns whether there was any.
  bool advance();

  /// Of the last step, holding only their outputs.
  std::span<MicroBatch> ubatches() { return std::span(ubatches_).first(plan_.ubatches.size()); }
  void logits(MicroBatch& ubatch, int first_output, Tensor out) {
    model_->logits(context_, ubatch, first_output, out);
  }

 private:
  void dry_run(int tokens);

  exchange::PeerGroup peers_;
  RankProfiler& profiler_;
  bool roles_share_cores_;
  models::ModelShape shape_;
  protocol::CacheSize cache_size_;
  models::ModelContext context_;
  std::unique_ptr<const models::Model> model_;
  placement::Placement placement_;
  exchange::HeldExperts local_experts_;
  exchange::ResidentExperts residents_;
  exchange::ExpertClient experts_;

  protocol::StepPlan plan_;
  std::vector<MicroBatch> ubatches_;  // the step's come first; the rest keep their buffers for reuse
  std::optional<Pipeline> pipeline_;
};

/// The window between two ranks of a replica.
std::int64_t peer_window_bytes(const models::ModelShape& shape);

}  // namespace cleave::ranks

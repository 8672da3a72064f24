#pragma once

#include <optional>

#include "ranks/expert_store.hpp"
#include "ranks/io_thread.hpp"
#include "worker/open_model.hpp"
#include "worker/rank_hardware.hpp"

namespace cleave::worker {

/// Hashes what a model has read since the last call, and names the shards that are not as its command pinned
/// them.
ranks::Reads take_reads(const OpenModel& model, const protocol::ModelSource& source);

/// Loads experts for a CPU rank that is serving. A Device is for one thread, so it has a second one, which
/// lays weights out on the same NUMA nodes.
class BackgroundLoader final : public ranks::ExpertLoader {
 public:
  /// Make it before the rank's thread is bound to a NUMA node, as its own thread needs all of them.
  BackgroundLoader(protocol::Assignment assignment, const HardwareFactory& open_hardware,
                   std::function<void()> wake)
      : assignment_(std::move(assignment)), open_hardware_(open_hardware), thread_(std::move(wake)) {}

  std::future<Batch> load(int layer, std::vector<int> experts) override;
  void close() override;

 private:
  Batch read(int layer, const std::vector<int>& experts);

  // Only `thread_` uses these.
  protocol::Assignment assignment_;
  const HardwareFactory& open_hardware_;
  std::unique_ptr<Device> device_;
  std::optional<OpenModel> model_;

  ranks::IoThread thread_;
};

}  // namespace cleave::worker

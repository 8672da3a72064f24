#pragma once

#include <functional>
#include <utility>

#include "exchange/expert_server.hpp"
#include "models/model.hpp"
#include "ranks/rank.hpp"

namespace cleave {

/// Holds some experts, and runs them on whatever arrives. It knows nothing of requests.
class FfnRank final : public Rank {
 public:
  FfnRank(const Architecture& architecture, const WeightLoader& loader, const Settings& settings, int index,
          Channels channels)
      : device_(loader.device),
        experts_(Placement(architecture.shape().layers, settings.ffn_ranks), index,
                 std::bind_front(&Architecture::load_expert, &architecture, loader)),
        server_(experts_, {settings.numerics.dtype, architecture.shape().hidden_size}, std::move(channels)) {}

  bool step() override {
    const std::optional<ExpertServer::Work> work = server_.dispatch_recv();
    if (!work) return false;
    device_.experts(work->args());
    device_.rest();
    ExpertServer::combine_send(*work);
    return true;
  }

  const Channels& channels() const override { return server_.channels(); }

 private:
  Device& device_;
  HeldExperts experts_;
  ExpertServer server_;
};

}  // namespace cleave

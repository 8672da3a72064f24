#pragma once

#include <optional>
#include <span>
#include <vector>

#include "exchange/expert_client.hpp"
#include "layers/micro_batch.hpp"
#include "protocol/messages.hpp"

namespace cleave::ranks {

/// A layer's experts under tensor parallelism, where every shard has all the tokens and the same routes.
///
/// Each route is dispatched by one shard, if possible one on the machine of its expert, so that it crosses no
/// network. The shared expert is split by its outputs. The shards then gather all results, and each adds them
/// up in route order, as a lone rank would.
class ShardedExperts {
 public:
  /// Who runs what, for one micro-batch at one layer.
  struct Division {
    int layer = 0;
    std::vector<int> shard_of_expert;  // one past the last shard for a shared expert that is split
    RouteTable table;
    Cut results;  // the rows of `ubatch.route_results`, before those of the shared expert
    Routes own;   // this shard's routes, each as a token of its own
  };

  ShardedExperts(Device& device, const protocol::Assignment& assignment,
                 std::span<const placement::ExpertLayer> layers, const exchange::HeldExperts& local,
                 exchange::wire::Format format);

  // The phases, in order. As a Model's do, they add to `ubatch.gathers`.

  /// Fills `division`, and returns the transfer of this shard's routes, which points into it.
  exchange::Transfer divide(int layer, layers::MicroBatch& ubatch, Division& division);
  void run_shared_gate_and_up(const Division& division, layers::MicroBatch& ubatch, Run rows);
  /// Once the transfer is done.
  void run_shared_down(const Division& division, layers::MicroBatch& ubatch, Run rows);
  void share_results(const Division& division, layers::MicroBatch& ubatch);
  void combine(const Division& division, layers::MicroBatch& ubatch);

 private:
  void choose_shards(int layer, const Routes& routes, std::vector<int>& shard_of_expert) const;
  Tensor shared_results(const Division& division, const layers::MicroBatch& ubatch) const;

  Device& device_;
  Shard shard_;
  std::vector<placement::ExpertLayer> layers_;
  const exchange::HeldExperts& local_;
  exchange::wire::Format format_;
  Cut hidden_;
  std::vector<std::optional<Cut>> shared_widths_;  // by layer, if the shards hold its shared expert
  /// By layer and expert, the shards that may dispatch it. They follow the first placement, as all shards
  /// must agree, and any of them can reach any expert.
  std::vector<std::vector<std::vector<int>>> candidates_;
  Scratch encoded_rows_;
};

}  // namespace cleave::ranks

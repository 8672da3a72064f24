#pragma once

#include <optional>
#include <span>
#include <vector>

#include "exchange/expert_client.hpp"
#include "exchange/peer_group.hpp"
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
    Routes routes;                     // of all shards
    std::vector<int> shard_of_expert;  // see `all_shards`
    RouteTable table;
    Cut results;  // the rows of `ubatch.route_results`, before those of the shared expert
    Routes own;   // this shard's routes, each as a token of its own
  };

  ShardedExperts(Device& device, const protocol::Assignment& assignment,
                 std::span<const placement::ExpertLayer> layers, const exchange::HeldExperts& local,
                 exchange::wire::Format format);

  /// Whether an FFN rank takes turns with this rank on its cores, so that their work cannot overlap.
  bool shares_cores() const { return shares_cores_; }
  bool routes_by_token(int layer) const { return layers_[layer].routes_by_token; }

  // The phases, in order. As a Model's do, they add to `ubatch.gathers`.

  /// GPUs of two kinds round differently, and so might choose differently. There the leader's routes hold.
  void agree_on_routes(int layer, layers::MicroBatch& ubatch, Division& division, exchange::PeerGroup& peers);
  /// Returns the transfer of this shard's routes, which points into `division`.
  exchange::Transfer divide(layers::MicroBatch& ubatch, Division& division);
  void run_shared_gate_and_up(const Division& division, layers::MicroBatch& ubatch, Run rows);
  /// Once the transfer is done.
  void run_shared_down(const Division& division, layers::MicroBatch& ubatch, Run rows);
  void share_results(const Division& division, layers::MicroBatch& ubatch);
  void combine(const Division& division, layers::MicroBatch& ubatch);

  /// Makes room for so many of this shard's routes. It loses the buffers' contents.
  void reshape(int layer, layers::MicroBatch& ubatch, int own_routes);

 private:
  /// Stands in for a shard, as the holder of a shared expert that is split.
  int all_shards() const { return shard_.count; }
  void choose_shards(int layer, const Routes& routes, std::vector<int>& shard_of_expert) const;
  Tensor shared_results(const Division& division, const layers::MicroBatch& ubatch) const;

  Device& device_;
  Shard shard_;
  bool is_on_gpu_, shares_cores_;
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

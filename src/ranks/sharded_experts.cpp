#include "ranks/sharded_experts.hpp"

#include <algorithm>

namespace cleave::ranks {
namespace {

using layers::MicroBatch;

/// One for each of the expert's holders that has a shard beside it. Otherwise it is always the same one, so
/// that shards on GPUs keep different experts resident.
std::vector<int> shards_near(std::span<const int> holders, int expert,
                             const protocol::Assignment& assignment) {
  std::vector<int> shards;
  for (const int holder : holders) {
    if (holder >= std::ssize(assignment.shards_beside)) continue;
    const std::vector<int>& beside = assignment.shards_beside[holder];
    if (!beside.empty()) shards.push_back(beside[expert % beside.size()]);
  }
  if (shards.empty()) shards = {expert % assignment.settings.tensor_parallel_size};
  return shards;
}

}  // namespace

ShardedExperts::ShardedExperts(Device& device, const protocol::Assignment& assignment,
                               std::span<const placement::ExpertLayer> layers,
                               const exchange::HeldExperts& local, exchange::wire::Format format)
    : device_(device),
      shard_(assignment.settings.shard(assignment.shard)),
      is_on_gpu_(assignment.device.gpu.has_value()),
      shares_cores_(assignment.shares_cores),
      layers_(layers.begin(), layers.end()),
      local_(local),
      format_(format),
      hidden_(shard_.cut_outputs(format.cols)),
      shared_widths_(layers.size()),
      candidates_(layers.size()) {
  const placement::Placement& placement = assignment.placement;
  for (int layer = 0; layer < placement.layers(); ++layer) {
    const Cut routed = shard_.cut(layers[layer].experts);
    for (int expert = 0; expert < placement.originals(layer); ++expert) {
      std::vector<int>& shards = candidates_[layer].emplace_back();
      if (!placement.holds(placement.attention_holder(), layer, expert)) {
        shards = shards_near(placement.holders(layer, expert), expert, assignment);
      } else if (expert < routed.total()) {
        shards = {routed.owner_of(expert)};
      } else {
        shards = {all_shards()};
        shared_widths_[layer] = shard_.cut_outputs(local.at(layer, expert).down->inputs);
      }
    }
  }
}

/// Where there is a choice, the least loaded. It depends on the routes alone, so all shards choose alike.
void ShardedExperts::choose_shards(int layer, const Routes& routes, std::vector<int>& shard_of_expert) const {
  std::vector<int> counts(candidates_[layer].size());
  for (const int expert : routes.experts) ++counts.at(expert);
  std::vector<int> loads(shard_.count + 1);
  shard_of_expert.clear();
  for (const std::vector<int>& shards : candidates_[layer]) {
    const int count = counts[shard_of_expert.size()];
    const int shard = std::ranges::min(shards, {}, [&](int each) { return loads[each]; });
    if (count > 0) loads[shard] += std::max(count, placement::kMemoryBoundRows);
    shard_of_expert.push_back(shard);
  }
}

void ShardedExperts::agree_on_routes(int layer, MicroBatch& ubatch, Division& division,
                                     exchange::PeerGroup& peers) {
  if (ubatch.routes->are_pending) device_.finish();
  division.layer = layer;
  Routes& routes = division.routes = *ubatch.routes;
  if (!is_on_gpu_) return;
  peers.broadcast(routes.experts);
  peers.broadcast({reinterpret_cast<int*>(routes.weights.data()), routes.weights.size()});
}

void ShardedExperts::reshape(int layer, MicroBatch& ubatch, int own_routes) {
  ubatch.own_routes.reshape(device_, own_routes, format_.cols);
  ubatch.route_results.reshape(device_, ubatch.rows() * layers_[layer].all_routes_per_token(), format_.cols,
                               format_.dtype);
  if (const std::optional<Cut>& width = shared_widths_[layer])
    ubatch.heads.reshape(device_, ubatch.rows(), width->total());
}

exchange::Transfer ShardedExperts::divide(MicroBatch& ubatch, Division& division) {
  const int layer = division.layer;
  const Routes& routes = division.routes;
  choose_shards(layer, routes, division.shard_of_expert);
  const int ranges = std::min(device_.threads_for(std::ssize(routes.experts) * format_.cols), ubatch.rows());
  RouteTable& table = division.table;
  table.count(routes.experts, routes.per_token, division.shard_of_expert, shard_.count + 1,
              std::max(ranges, 1));
  division.results = {{0}, shard_.index};
  for (int shard = 0; shard < shard_.count; ++shard)
    division.results.edges.push_back(division.results.total() + table.share(shard).routes);

  // With a weight of 1, the transfer's "sum" is the expert's result.
  const int own = division.results.own().count;
  division.own = {1, std::vector<int>(own), std::vector<float>(own, 1)};
  std::vector<int> token_of_route(own);
  for (int range = 0; range < table.ranges(); ++range) {
    table.for_each_token(range, [&](int token, std::span<const RouteTable::Place> places) {
      for (const int* expert = table.experts_from(token); const RouteTable::Place& place : places) {
        if (place.holder == shard_.index) {
          division.own.experts[place.route] = *expert;
          token_of_route[place.route] = token;
        }
        ++expert;
      }
    });
  }
  reshape(layer, ubatch, own);
  device_.gather(ubatch.normed, token_of_route, ubatch.own_routes);
  // A row is overwritten only when its result has come, so a failover can still send it again.
  return {layer, ubatch.own_routes, &division.own, ubatch.own_routes};
}

void ShardedExperts::run_shared_gate_and_up(const Division& division, MicroBatch& ubatch, Run rows) {
  const std::optional<Cut>& width = shared_widths_[division.layer];
  if (!width || rows.count == 0) return;
  // The rows are encoded as the wire's are, so that the bits are those of an expert on any rank.
  const std::vector<int> zeros(rows.count);
  RouteTable to_one_holder;
  to_one_holder.count(zeros, 1, std::span(zeros).first(1), 1,
                      std::min(device_.threads_for(std::int64_t{rows.count} * format_.cols), rows.count));
  std::vector<int> row_of_route(rows.count);
  const DispatchTarget target{encoded_rows_.reshape(device_, rows.count, format_.cols, format_.item_dtype()),
                              row_of_route};
  device_.dispatch(
      {ubatch.normed.slice_rows(rows.first, rows.count), to_one_holder, {&target, 1}, format_.hadamard});

  const Gather& gather =
      ubatch.gathers.emplace_back(Gather::of_cols(ubatch.heads.slice_rows(rows.first, rows.count), *width));
  if (const Tensor own = gather.parts[shard_.index]; own.cols > 0)
    device_.gate_and_up(encoded_rows_, local_.at(division.layer, layers_[division.layer].experts), own);
}

Tensor ShardedExperts::shared_results(const Division& division, const MicroBatch& ubatch) const {
  return ubatch.route_results.slice_rows(division.results.total(), division.table.share(all_shards()).routes);
}

void ShardedExperts::run_shared_down(const Division& division, MicroBatch& ubatch, Run rows) {
  const Run cols = hidden_.own();
  if (!shared_widths_[division.layer] || rows.count == 0 || cols.count == 0) return;
  const auto own_part = [&](Tensor all) {
    return all.slice_rows(rows.first, rows.count).slice_cols(cols.first, cols.count);
  };
  device_.linear(ubatch.heads.slice_rows(rows.first, rows.count),
                 *local_.at(division.layer, layers_[division.layer].experts).down, own_part(ubatch.update));
  device_.copy(own_part(ubatch.update), own_part(shared_results(division, ubatch)));
}

void ShardedExperts::share_results(const Division& division, MicroBatch& ubatch) {
  const Gather routed =
      Gather::of_rows(ubatch.route_results, division.results, layers_[division.layer].routes_by_token);
  device_.copy(ubatch.own_routes, routed.parts[shard_.index]);
  ubatch.gathers.push_back(routed);
  ubatch.gathers.push_back(Gather::of_cols(shared_results(division, ubatch), hidden_));
}

void ShardedExperts::combine(const Division& division, MicroBatch& ubatch) {
  if (ubatch.rows() == 0) return;
  std::vector<Tensor> results = Gather::of_rows(ubatch.route_results, division.results).parts;
  results.push_back(shared_results(division, ubatch));
  device_.combine({division.table, results, division.routes.weights, ubatch.update});
}

}  // namespace cleave::ranks

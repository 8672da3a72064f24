#include "planning/layout.hpp"

#include <cmath>
#include <map>
#include <utility>

#include "placement/shares.hpp"

namespace cleave::planning {
namespace {

ShardWork work_on(const Shard& shard, const ModelSizes& model) {
  constexpr int kFineItems = 1 << 20;
  ShardWork work{1.0 * shard.cut(kFineItems).own().count / kFineItems, 0};
  for (std::size_t index = 0;
       const layers::AttentionShape& own : model.architecture->attention_shapes(shard)) {
    // A layer's first scan is by the heads themselves.
    work.head_share +=
        1.0 * own.scans.front().multiply_adds / model.attention[index++].scans.front().multiply_adds;
    work.scans.insert(work.scans.end(), own.scans.begin(), own.scans.end());
  }
  work.head_share /= static_cast<double>(model.attention.size());
  return work;
}

}  // namespace

std::set<int> machines_of(const Arrangement& arrangement) {
  std::set<int> machines = {0};
  machines.insert(arrangement.attention_machines.begin(), arrangement.attention_machines.end());
  machines.insert(arrangement.ffn_machines.begin(), arrangement.ffn_machines.end());
  return machines;
}

Layout::Layout(std::shared_ptr<const ModelSizes> model, Arrangement arrangement,
               const std::vector<Machine>& machines)
    : model_(std::move(model)),
      arrangement_(std::move(arrangement)),
      shape_(model_->architecture->shape(settings().shard())) {
  for (int index = 0; const Machine& machine : machines) sites_.push_back({machine.cpu, index++});
  // A machine's ranks take its GPUs in turn, attention ranks first.
  std::vector<int> ranks_on_gpus(machines.size());
  std::map<std::pair<int, int>, int> gpu_sites;
  const auto site_on = [&](int machine, protocol::Role role) {
    if (!options().is_on_gpu(role)) return machine;
    const int gpu = ranks_on_gpus[machine]++ % machines[machine].gpus;
    const auto [entry, is_new] = gpu_sites.emplace(std::pair(machine, gpu), sites_.size());
    if (is_new) sites_.push_back({machines[machine].gpu, machine, /*is_gpu=*/true});
    return entry->second;
  };
  for (const int machine : arrangement_.attention_machines)
    attention_sites_.push_back(site_on(machine, protocol::Role::attention));
  for (const int machine : arrangement_.ffn_machines)
    ffn_sites_.push_back(site_on(machine, protocol::Role::ffn));

  for (int shard = 0; shard < shards(); ++shard)
    shard_work_.push_back(work_on(settings().shard(shard), *model_));
  place_experts(std::vector(ffn_ranks(), options().expert_memory_bytes));
}

void Layout::place_experts(const std::vector<std::int64_t>& limits) {
  const placement::ExpertBytes& bytes = model_->weights.of_expert;
  const Placement placement =
      placement::place_within(limits, shape_.layers, bytes, settings().placement_options());
  expert_limits_ = limits;
  expert_bytes_ = placement.bytes_by_holder(bytes);
  loads_ = holder_loads(shape_.layers, placement, ExpertLoad::even, shards());
  step_memory_ = {options(), shape_, placement, step_tokens(settings(), shape_), ExpertLoad::even};
}

std::int64_t Layout::shard_bytes(int shard) const {
  const ModelSizes& sizes = model();
  const Settings& measured = sizes.options.settings;
  if (measured.tensor_parallel_size == shards() && measured.shard_shares == settings().shard_shares &&
      (measured.ffn_ranks == 0) == (ffn_ranks() == 0))
    return sizes.weights.of_shard[shard];
  const double by_share = sizes.by_outputs.bytes + sizes.head.bytes + sizes.embedding_bytes +
                          static_cast<double>(sizes.drafter_replica_bytes + expert_bytes(attention_holder()));
  const ShardWork& work = work_of(shard);
  return std::llround(sizes.repeated.bytes + work.head_share * sizes.by_heads.bytes + work.share * by_share);
}

Traffic Layout::traffic_with(int first, int end) const {
  const exchange::wire::Format format = protocol::wire_format(settings().numerics, shape_.hidden_size);
  Traffic sum;
  for (int layer = 0; layer < layers(); ++layer) {
    for (int rank = first; rank < end; ++rank) sum += traffic_of(load_of(layer, rank), format);
  }
  return sum;
}

}  // namespace cleave::planning

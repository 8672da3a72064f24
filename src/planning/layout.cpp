#include "planning/layout.hpp"

#include <limits>
#include <utility>

#include "placement/shares.hpp"

namespace cleave::planning {
namespace {

std::vector<std::int64_t> shard_bytes_less_experts(const ClusterPlan& plan) {
  const Placement placement(plan.shape.layers, plan.settings.placement_options());
  const std::int64_t own_experts = placement.bytes_by_holder(plan.weights.of_expert).back();
  std::vector<std::int64_t> shards = plan.weights.of_shard;
  for (std::int64_t& bytes : shards) bytes -= own_experts;
  return shards;
}

}  // namespace

ModelSizes measure_model(const checkpoint::Config& config, ClusterOptions options, const Device& device) {
  const Settings& settings = options.settings;
  options.settings.model.dummy_weights = true;
  options.local_ranks.reset();
  ClusterPlan plan = plan_cluster(options, config, std::numeric_limits<std::int64_t>::max());
  const ModelShape shape = plan.shape;
  ModelSizes sizes{.shape = shape,
                   .shard_bytes = shard_bytes_less_experts(plan),
                   .expert_bytes = plan.weights.of_expert,
                   .page_bytes = shape.cache.page_bytes(device, settings.numerics.dtype),
                   .state_bytes = shape.cache.state_bytes(settings.numerics.dtype),
                   .drafter_bytes = plan.weight_bytes()};
  plan.drop_drafter();
  sizes.drafter_bytes -= plan.weight_bytes();
  sizes.target_shard_bytes = shard_bytes_less_experts(plan);

  const StoredMatrix table = settings.model.open_checkpoint(config)->weight(
      "model.embed_tokens", shape.vocab_size, shape.hidden_size);
  sizes.embedding_bytes =
      packed_bytes(table, settings.numerics.format_for(table, layers::WeightUse::dense, device));
  return sizes;
}

Layout::Layout(const ModelSizes& model, ClusterOptions options,
               const std::vector<std::int64_t>& expert_limits)
    : model_(&model),
      options_(std::move(options)),
      placement_(placement::place_within(expert_limits, model.shape.layers, model.expert_bytes,
                                         settings().placement_options())),
      loads_(holder_loads(model.shape.layers, placement_, ExpertLoad::even, shards())),
      expert_bytes_(placement_.bytes_by_holder(model.expert_bytes)),
      step_memory_(options_, model.shape, placement_, step_tokens(settings(), model.shape),
                   ExpertLoad::even) {}

Traffic Layout::traffic_with(int first, int end) const {
  const exchange::wire::Format format = protocol::wire_format(settings().numerics, model().shape.hidden_size);
  Traffic sum;
  for (int layer = 0; layer < layers(); ++layer) {
    for (int rank = first; rank < end; ++rank) sum += traffic_of(load_of(layer, rank), format);
  }
  return sum;
}

}  // namespace cleave::planning

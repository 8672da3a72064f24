#include "planning/model_sizes.hpp"

#include <algorithm>
#include <limits>

#include "models/registry.hpp"

namespace cleave::planning {
namespace {

/// What two shards hold beyond one rank is what each repeats.
void divide_weights(const checkpoint::Config& config, ModelSizes& model) {
  const Settings& settings = model.options.settings;
  const auto target = models::read_architecture(config);
  const auto checkpoint = settings.model.open_checkpoint(config);
  const auto list_matrices = [&](int shards) {
    MatrixList list(model.options.is_on_gpu(protocol::Role::attention));
    for (int shard = 0; shard < shards; ++shard)
      target->load_models({*checkpoint, list, settings.numerics, {shard, shards}});
    return list;
  };
  const MatrixList whole = list_matrices(1);
  model.repeated = list_matrices(std::min(model.shape.heads, 2)).total() - whole.total();

  // The embedding is loaded first, and then the head.
  const bool is_tied = model.shape.costs.tied_head;
  const WeightCost embedding = is_tied ? WeightCost{} : whole.matrices().front().cost();
  model.embedding_bytes = embedding.bytes;
  model.head = whole.matrices()[is_tied ? 0 : 1].cost();

  const WeightCost divided = whole.total() - model.repeated - model.head - embedding;
  double output_cols = 0;
  for (const layers::AttentionShape& layer : model.attention)
    output_cols += layer.shared_cols + layer.result_cols;
  const double output_parameters = output_cols * model.shape.hidden_size;
  model.by_outputs = divided * (output_parameters / std::max(divided.parameters, output_parameters));
  model.by_heads = divided - model.by_outputs;
}

}  // namespace

std::shared_ptr<const ModelSizes> measure_model(const checkpoint::Config& config, ClusterOptions options,
                                                const Device& device) {
  constexpr std::int64_t kAmpleBytes = std::numeric_limits<std::int64_t>::max();
  options.settings.model.dummy_weights = true;
  options.settings.speculation.loads_drafter = false;  // as before any plan
  options.role = HostRole::all;
  options.local_ranks.reset();
  options.asks_for_ffn_ranks = true;
  options.gpus = {{.free_bytes = kAmpleBytes}};
  ClusterPlan plan = plan_cluster(options, config, kAmpleBytes);
  for (const std::string& key : models::unknown_keys(config)) config.ignore({key});  // one warning is enough

  ModelSizes model{plan, models::read_architecture(config, plan.settings.speculation), &device};
  model.shape = model.architecture->shape();
  model.attention = model.architecture->attention_shapes({});
  model.weights = plan.weights;
  model.drafter_bytes = plan.weight_bytes();
  plan.drop_drafter();
  model.drafter_bytes -= plan.weight_bytes();
  model.drafter_replica_bytes = model.weights.of_replica() - plan.weights.of_replica();
  divide_weights(config, model);
  return std::make_shared<ModelSizes>(std::move(model));
}

}  // namespace cleave::planning

#include "planning/working_memory.hpp"

#include "base/arithmetic.hpp"
#include "ranks/step_runner.hpp"
#include "transport/shared_memory.hpp"

namespace cleave::planning {
namespace {

constexpr double kFloatBytes = sizeof(float);

/// Micro-batches keep their buffers and slots. If they are cut between requests, each may once be nearly a
/// step.
int steps_kept(const Settings& settings, ExpertLoad load) {
  if (load == ExpertLoad::even || settings.ubatch_split == scheduler::MicroBatchSplit::token) return 1;
  return settings.ubatches > 0 ? settings.ubatches : scheduler::kMaxChosenMicroBatches;
}

/// The steps that pass a prefill have micro-batches of their own, and at worst fill the slots that it leaves.
int tokens_passing(const Settings& settings, int tokens) {
  const scheduler::BatchLimits limits{settings.batch.sequences, tokens};
  return limits.tokens_in(StepKind::decode) + limits.tokens_in(StepKind::short_prefill);
}

/// A transfer is cut into chunks that would fit a slot even if one rank held all their routes.
double tokens_in_slots(const ExpertLayer& layer, exchange::wire::Format format, std::int64_t window_bytes) {
  const std::int64_t chunk_tokens =
      exchange::wire::routes_that_fit(format, transport::slot_bytes_in(window_bytes)) /
      layer.all_routes_per_token();
  return static_cast<double>(transport::Channel::kSlots * std::max<std::int64_t>(chunk_tokens, 1));
}

/// An expert's inputs and activations, for one token of each attention rank. A holder runs a whole item at
/// once, or one expert for the items of all its `peers`.
double expert_scratch_floats(const ExpertLayer& layer, const HolderLoad& held, int hidden_size, int peers,
                             ExpertLoad load) {
  const double matrices = 3.0 * std::max(hidden_size, 1);
  const double width = layer.expert_parameters / matrices;
  const double shared_width = layer.shared_parameters / matrices;
  const double of_item =
      held.rows * hidden_size + held.chosen_routes * width + held.shared_routes * shared_width;
  const double chance = load == ExpertLoad::even ? scheduler::chance_of_use(layer, 1) : 1;
  const double of_expert = std::max(held.experts > 0 ? chance * (hidden_size + width) : 0,
                                    held.shared_routes * (hidden_size + shared_width));
  return std::max(of_item, peers * of_expert);
}

/// The part of a token's routes that the busiest shard dispatches. Among several machines, a shard has all
/// those of the FFN rank beside it.
double busiest_shard_routes(const ClusterOptions& options, const ExpertLayer& layer,
                            const std::vector<HolderLoad>& loads, ExpertLoad load) {
  if (load == ExpertLoad::worst) return layer.all_routes_per_token();
  double routes = 1.0 * layer.routes_per_token / options.settings.tensor_parallel_size;
  for (const HolderLoad& held : std::span(loads).first(options.listens() ? loads.size() - 1 : 0))
    routes = std::max(routes, held.routes());
  return routes;
}

/// What tensor parallelism adds to a MicroBatch for each token: the gathered tensors, and the shard's routes.
double gathered_bytes(const ClusterOptions& options, const ModelShape& shape, const HolderLoads& loads,
                      ExpertLoad load) {
  const double hidden = shape.hidden_size;
  const auto result_bytes = static_cast<double>(size_of(options.settings.numerics.dtype));
  double head_cols = shape.head_cols;
  double route_bytes = 0;
  for (std::size_t index = 0; const ExpertLayer& layer : shape.layers) {
    head_cols = std::max(head_cols, layer.shared_parameters / (3 * hidden));
    const double own_routes = busiest_shard_routes(options, layer, loads[index++], load);
    route_bytes =
        std::max(route_bytes, own_routes * kFloatBytes + layer.all_routes_per_token() * result_bytes);
  }
  return (hidden + shape.shared_cols + head_cols) * kFloatBytes + hidden * route_bytes;
}

}  // namespace

int step_tokens(const Settings& settings, const ModelShape& shape) {
  const std::int64_t longest = settings.max_model_len > 0 ? settings.max_model_len : shape.max_positions;
  return static_cast<int>(std::min<std::int64_t>(settings.batch.tokens, settings.batch.sequences * longest));
}

StepMemory::StepMemory(const ClusterOptions& options, const ModelShape& shape, const Placement& placement,
                       int tokens, ExpertLoad load)
    : expert_scratch_(placement.ffn_ranks() + 1), slots_(placement.ffn_ranks() + 1) {
  const Settings& settings = options.settings;
  const exchange::wire::Format format = protocol::wire_format(settings.numerics, shape.hidden_size);
  const int shards = settings.tensor_parallel_size;
  const double kept_tokens = 1.0 * (tokens + tokens_passing(settings, tokens)) * steps_kept(settings, load);
  // A replica's shards divide each holder's routes, so this is the mean over their links to it.
  const double sent_tokens = (load == ExpertLoad::even ? tokens : kept_tokens) / shards;

  const HolderLoads loads = holder_loads(shape.layers, placement, load, shards);
  for (int index = 0; index < placement.layers(); ++index) {
    const ExpertLayer& layer = shape.layers[index];
    const double under_way =
        placement.holds(placement.attention_holder(), index, 0)
            ? sent_tokens
            : std::min(sent_tokens, tokens_in_slots(layer, format, options.window_bytes));
    for (int holder = 0; holder <= placement.attention_holder(); ++holder) {
      const HolderLoad& held = loads[index][holder];
      const bool is_local = holder == placement.attention_holder();
      const double floats =
          (is_local ? 1 : shards) *
          expert_scratch_floats(layer, held, shape.hidden_size, is_local ? 1 : options.replicas, load);
      expert_scratch_[holder] = std::max(expert_scratch_[holder], under_way * floats * kFloatBytes);
      slots_[holder] = std::max(slots_[holder], under_way * traffic_of(held, format).total());
    }
  }

  const double ubatch_floats = kept_tokens * static_cast<double>(shape.ubatch_cols());
  const int block_rows = options.device == DeviceKind::cuda ? kGpuBlockRows : kCpuBlockRows;
  const double block_floats =
      1.5 * std::min(tokens, block_rows) * shape.costs.scratch_cols;  // with their packed copies
  // Drafts are few unless they are accepted, and may then fill a decode step.
  const int drafts =
      load == ExpertLoad::worst && settings.speculation.is_on
          ? scheduler::BatchLimits{settings.batch.sequences, tokens}.tokens_in(StepKind::decode)
          : 0;
  const double replay_floats =
      1.0 * drafts * shape.costs.replay_cols +
      1.0 * std::min({drafts, settings.batch.sequences, shape.costs.max_drafting_sequences()}) *
          shape.costs.replay_state_cols;
  attention_ =
      (ubatch_floats + block_floats + replay_floats) * kFloatBytes + expert_scratch_.back() + slots_.back();
  if (shards > 1) {
    attention_ += kept_tokens * gathered_bytes(options, shape, loads, load) +
                  0.5 * (shards - 1) * static_cast<double>(ranks::peer_window_bytes(shape));
  }
  // Each kind of step has a buffer, though only decode is likely to fill it, and the sampler has a copy.
  const double logit_buffers = 1.0 + (load == ExpertLoad::worst ? kStepKinds.size() : 1);
  logits_ = logit_buffers * kFloatBytes * std::min(tokens, ranks::StepRunner::kLogitRows) * shape.vocab_size;
}

}  // namespace cleave::planning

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

/// The buffers of tensor parallelism: all tokens before attention, and all heads after it.
double swapped_bytes(const Settings& settings, const ModelShape& shape, double own_tokens) {
  const int shards = settings.tensor_parallel_size;
  if (shards == 1) return 0;
  const double gathered = own_tokens * shards * shape.hidden_size;
  const double heads = 2.5 * own_tokens * shape.head_cols;  // before the all-to-all, after it, and packed
  return (gathered + heads) * kFloatBytes +
         0.5 * (shards - 1) * static_cast<double>(ranks::peer_window_bytes(shape));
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
  const auto own_share = [&](int count) {
    return 1.0 * ceil_div(count, settings.tensor_parallel_size) * steps_kept(settings, load);
  };
  const double own_tokens = own_share(tokens + tokens_passing(settings, tokens));
  const double sent_tokens = load == ExpertLoad::even ? own_share(tokens) : own_tokens;

  const HolderLoads loads = holder_loads(shape.layers, placement, load);
  for (int index = 0; index < placement.layers(); ++index) {
    const ExpertLayer& layer = shape.layers[index];
    const double under_way =
        placement.holds(placement.attention_holder(), index, 0)
            ? sent_tokens
            : std::min(sent_tokens, tokens_in_slots(layer, format, options.window_bytes));
    for (int holder = 0; holder <= placement.attention_holder(); ++holder) {
      const HolderLoad& held = loads[index][holder];
      const int peers = holder == placement.attention_holder() ? 1 : options.attention_ranks();
      const double floats = expert_scratch_floats(layer, held, shape.hidden_size, peers, load);
      expert_scratch_[holder] = std::max(expert_scratch_[holder], under_way * floats * kFloatBytes);
      slots_[holder] = std::max(slots_[holder], under_way * traffic_of(held, format).total());
    }
  }

  const double ubatch_floats = own_tokens * static_cast<double>(shape.ubatch_cols());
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
  attention_ = (ubatch_floats + block_floats + replay_floats) * kFloatBytes +
               swapped_bytes(settings, shape, own_tokens) + expert_scratch_.back() + slots_.back();
  logits_ =
      2 * kFloatBytes * std::min(tokens, ranks::StepRunner::kLogitRows) * shape.vocab_size;  // and a copy
}

}  // namespace cleave::planning

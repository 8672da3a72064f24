#include "ranks/step_runner.hpp"

#include <algorithm>
#include <ranges>

#include "base/byte_size.hpp"
#include "ranks/cache_size.hpp"
#include "transport/shared_memory.hpp"

namespace cleave::ranks {
namespace {

/// The first rows of each span that the last pass has left, as many as its chunk has tokens.
std::vector<int> rows_to_continue(const MicroBatch& ubatch,
                                  std::span<const protocol::StepPlan::Chunk> chunks) {
  const auto fits = [](const protocol::StepPlan::Chunk& chunk, const SequenceSpan& span) {
    return std::ssize(chunk.tokens) <= span.tokens;
  };
  if (!std::ranges::equal(chunks, ubatch.sequences, fits))
    throw Error("a pass came that does not fit the last");
  std::vector<int> rows;
  for (std::size_t index = 0; index < chunks.size(); ++index) {
    for (int row = 0; row < std::ssize(chunks[index].tokens); ++row)
      rows.push_back(ubatch.sequences[index].first_row + row);
  }
  return rows;
}

exchange::HeldExperts load_local_experts(const Architecture& architecture, const layers::WeightLoader& loader,
                                         const protocol::Assignment& assignment) {
  const placement::Placement& placement = assignment.placement;
  const auto load = [&](int layer, int expert) {
    const bool is_resident = !placement.holds(placement.attention_holder(), layer, expert);
    return is_resident ? architecture.load_expert(loader, layer, expert)
                       : architecture.load_part_of_expert(loader, layer, expert);
  };
  return {placement, placement.attention_holder(), load, assignment.settings.resident_slots};
}

}  // namespace

StepRunner::StepRunner(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
                       const protocol::Assignment& assignment, RankProfiler& profiler)
    : peers_(device, assignment.settings.shard(assignment.shard)),
      profiler_(profiler),
      roles_share_cores_(assignment.shares_cores),
      reuses_prefixes_(assignment.settings.prefix_caching),
      shape_(architecture.shape(peers_.shard())),
      cache_size_(size_cache(shape_, shape_.cache.page_bytes(device, assignment.settings.numerics.dtype),
                             assignment.settings)),
      context_{device,
               {device, architecture.cache_of(peers_.shard()), assignment.settings.numerics.dtype,
                cache_size_.pages, cache_size_.state_slots}},
      copier_(device, context_.cache, peers_, architecture, assignment.settings.numerics.dtype),
      models_(architecture.load_models({checkpoint, device, assignment.settings.numerics, peers_.shard()})),
      local_experts_(load_local_experts(
          architecture, {checkpoint, device, assignment.settings.numerics, peers_.shard()}, assignment)),
      residents_(shape_.layers, assignment.settings.resident_slots, local_experts_),
      experts_(device, assignment.placement, local_experts_,
               protocol::wire_format(assignment.settings.numerics, shape_.hidden_size), &residents_),
      sharded_experts_(device, assignment, shape_.layers, local_experts_,
                       protocol::wire_format(assignment.settings.numerics, shape_.hidden_size)),
      turn_size_(turn_size_of(shape_, peers_.shard().count, device)) {
  const protocol::Settings& settings = assignment.settings;
  device.dry_run([&] {
    for (const StepKind kind :
         kStepKinds | std::views::reverse) {  // the largest first, to size shared scratch
      const int tokens = ceil_div(settings.batch.tokens_in(kind), std::max(settings.ubatches, 1));
      dry_run(steps_[kind].ubatches.emplace_back(), std::min(tokens, cache_size_.max_model_len));
    }
  });
}

/// Warm-up: runs the longest micro-batch that there can be, without the exchange.
void StepRunner::dry_run(MicroBatch& ubatch, int tokens) {
  const cache::SequenceBlocks blocks{std::vector<int>(ceil_div(tokens, shape_.cache.page_tokens))};
  ubatch.append(std::vector<TokenId>(tokens), 0, blocks, tokens);
  const models::Model& model = *models_.target;
  const bool is_sharded = peers_.shard().count > 1;
  const Run rows{0, tokens};
  model.look_up_tokens(context_, ubatch);
  model.embed(context_, ubatch);
  for (int layer = 0; layer < shape_.target_layers; ++layer) {
    model.look_up_ngrams(context_, layer, ubatch);
    model.prepare(context_, layer, ubatch);
    model.project_input(context_, layer, ubatch, rows);
    model.begin_attention(context_, layer, ubatch);
    model.attend(context_, layer, ubatch, rows);
    if (is_sharded) model.project_output(context_, layer, ubatch, rows);
    model.route(context_, layer, ubatch);
    if (is_sharded) {
      sharded_experts_.reshape(layer, ubatch,
                               tokens * shape_.layers[layer].routes_per_token / peers_.shard().count);
    } else {
      experts_.run_on_device({layer, ubatch.normed, ubatch.routes.get(), ubatch.update});
    }
  }
  ubatch.clear();
}

void StepRunner::report_metrics(protocol::Status& status) {
  status.failovers = experts_.take_failovers();
  status.activity.resident_routes = residents_.take_served_routes();
  status.activity.sent_bytes += peers_.take_sent_bytes();
  status.activity.received_bytes += peers_.take_received_bytes();
}

void StepRunner::attach(const protocol::Connect& link_info, std::shared_ptr<transport::Link> link) {
  if (link_info.peer_role == protocol::Role::ffn)
    return experts_.connect(link_info.peer_partition, std::move(link),
                            roles_share_cores_ && link_info.transport == protocol::Transport::shm);
  peers_.connect(link_info.peer_shard, std::move(link));
}

std::optional<StepKind> StepRunner::most_urgent() const {
  for (const StepKind kind : kStepKinds) {
    if (is_running(kind)) return kind;
  }
  return std::nullopt;
}

Pipeline& StepRunner::pipeline_of(StepKind kind) {
  std::optional<Pipeline>& pipeline = steps_[kind].pipeline;
  if (!pipeline) throw Error("a turn came for a step that has not begun");
  return *pipeline;
}

void StepRunner::begin(protocol::Turn turn, std::span<int> entry) {
  for (const auto& [state_slot, position] : turn.rollbacks) {
    for (const MicroBatch& ubatch : ubatches(StepKind::decode))
      ubatch.replay_log.roll_back(context_.device, state_slot, position);
  }
  if (turn.copy) return copier_.begin(*turn.copy, entry);
  if (turn.logits) return begin_logits(steps_[turn.kind], *turn.logits);
  if (!turn.plan.ubatches.empty()) start(turn.kind, std::move(turn.plan));
  pipeline_of(turn.kind).begin_turn();
  is_brief_ = turn.is_brief;
  turn_ = turn.kind;
}

void StepRunner::start(StepKind kind, protocol::StepPlan plan) {
  if (is_running(kind)) throw Error("a step began before the last of its kind had ended");
  Step& step = steps_[kind];
  if (plan.pass != Pass::target && !models_.drafter)
    throw Error("a pass came for a drafter that is not loaded");
  if (plan.continues && plan.ubatches.size() != step.plan.ubatches.size())
    throw Error("a pass came that does not fit the last");
  context_.device.finish();  // a step without outputs has not been waited for
  step.plan = std::move(plan);
  step.ubatches.resize(std::max(step.ubatches.size(), step.plan.ubatches.size()));
  for (std::size_t index = 0; index < step.plan.ubatches.size(); ++index)
    fill(step.ubatches[index], step.plan, step.plan.ubatches[index]);
  const models::Model& model = models_.of(step.plan.pass);
  step.pipeline.emplace(Pipeline::Resources{model, model.layers_of(step.plan.pass), context_, experts_,
                                            peers_, sharded_experts_, profiler_, turn_size_},
                        kind, ubatches(kind));
}

void StepRunner::fill(MicroBatch& ubatch, const protocol::StepPlan& plan,
                      std::span<const protocol::StepPlan::Chunk> chunks) {
  if (plan.continues) ubatch.keep_rows(context_.device, rows_to_continue(ubatch, chunks));
  ubatch.clear();
  ubatch.pass = plan.pass;
  for (const protocol::StepPlan::Chunk& chunk : chunks) {
    const cache::SequenceBlocks& blocks = chunk.blocks;
    ubatch.append(chunk.tokens, chunk.first_position, blocks, chunk.outputs, chunk.history);
    if (!blocks.state_slot || plan.pass != Pass::target) continue;
    if (blocks.resumes_from)
      context_.cache.copy_state(context_.device, *blocks.resumes_from, *blocks.state_slot);
    if (chunk.has_drafts) ubatch.replay_log.watch(*blocks.state_slot);
  }
}

void StepRunner::begin_logits(Step& step, const protocol::LogitRows& wanted) {
  const auto is_output = [&](int row) { return row >= 0 && row < step.ubatches[wanted.ubatch].rows(); };
  if (step.pipeline || wanted.ubatch < 0 || wanted.ubatch >= std::ssize(step.plan.ubatches) ||
      std::ssize(wanted.rows) > kLogitRows || !std::ranges::all_of(wanted.rows, is_output))
    throw Error("a turn came for logits that its step does not have");
  step.logits.reshape(context_.device, static_cast<int>(wanted.rows.size()), shape_.vocab_size);
  peers_.gather_on_leader(
      models_.of(step.plan.pass).logits(context_, step.ubatches[wanted.ubatch], wanted.rows, step.logits));
  gathers_logits_ = !peers_.is_idle();
}

bool StepRunner::advance() {
  if (copier_.is_busy()) return copier_.advance();
  if (gathers_logits_) {
    const bool has_moved = peers_.advance();
    gathers_logits_ = !peers_.is_idle();
    return has_moved || !gathers_logits_;
  }
  const std::optional<StepKind> kind = turn_ ? turn_ : most_urgent();
  if (!kind) {
    experts_.combine_recv();  // no reply is due, but this releases lost links
    return peers_.advance();
  }
  Pipeline& pipeline = pipeline_of(*kind);
  bool progressed = pipeline.advance_transfers(is_brief_);
  progressed |= peers_.advance();
  if (turn_) progressed |= pipeline.advance_turn(is_brief_);
  if (!pipeline.is_in_turn()) turn_.reset();
  if (pipeline.is_done()) steps_[*kind].pipeline.reset();
  return progressed;
}

std::int64_t peer_window_bytes(const models::ModelShape& shape) {
  return transport::window_bytes_for(std::max(
      kMiB, row_bytes(DType::float32, std::max({shape.hidden_size, shape.head_cols, shape.vocab_size}))));
}

}  // namespace cleave::ranks

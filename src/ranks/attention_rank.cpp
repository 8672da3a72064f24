#include "ranks/attention_rank.hpp"

#include <algorithm>
#include <bit>

#include "base/log.hpp"
#include "protocol/message_checks.hpp"
#include "ranks/follower_rank.hpp"

namespace cleave::ranks {

using ScheduledTokens = scheduler::Scheduler::ScheduledTokens;

// While steps have work, the disk cache gets this long between two of their turns. A request waits for a
// restore.
constexpr double kSavingSeconds = 1e-3;
constexpr double kRestoringSeconds = 5e-3;

AttentionRank::AttentionRank(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
                             const protocol::Assignment& assignment, const RankIo& io)
    : Rank(io, device, architecture.shape().layers, assignment.placement),
      device_(device),
      settings_(assignment.settings),
      grammars_(std::move(settings_.token_bytes)),
      runner_(architecture, checkpoint, device, assignment, profiler()),
      scheduler_(settings_.batch, runner_.cache_capacity()),
      sampler_(device, settings_.numerics.dtype),
      speculator_(settings_, device, runner_, scheduler_, requests_) {
  if (!settings_.disk_cache.is_on() || !settings_.prefix_caching) return;
  const bool has_ngram_table = architecture.shape().ngram_history > 0;  // which is too large to hash
  disk_.emplace(settings_.disk_cache, has_ngram_table ? checkpoint.stamps() : checkpoint::ShardStamps{},
                runner_.copier(), scheduler_, io.wake);
}

bool AttentionRank::work() {
  wake_at_.reset();
  if (runner_.is_in_turn()) return runner_.advance();
  if (!is_busy_) {
    device_.take_job_times();  // those of loading and idling
    pacer_.reset(now());
  }
  handle_commands();
  report_unsaved();
  if ((!copies_end_at_ || now() <= *copies_end_at_) && work_on_disk()) return true;
  if (prepare_a_mask()) return true;
  const std::optional<StepKind> kind = choose_step();
  if (std::exchange(is_busy_, kind.has_value()) && !kind)
    front_end().send(protocol::Updates{.last_admitted = last_admitted_, .goes_idle = true});
  if (!kind) return runner_.advance() || work_on_disk();
  if (!runner_.is_running(*kind)) {
    conclude(*kind);
    return true;
  }
  if (!runner_.is_in_turn() && runner_.is_ready(*kind)) {
    if (!steps_[*kind].sampled_at) report_progress(steps_[*kind], runner_.progress(*kind));
    take_turn({.kind = *kind});
  }
  const bool has_begun_turn = runner_.is_in_turn();
  return runner_.advance() || has_begun_turn || work_on_disk();
}

void AttentionRank::report_metrics(protocol::Status& status) {
  Activity& activity = status.activity;
  activity.running_requests = scheduler_.running();
  activity.waiting_requests = static_cast<int>(requests_.size()) - activity.running_requests;
  for (const protocol::Command& command : commands_)
    activity.waiting_requests += std::holds_alternative<protocol::Submit>(command) ? 1 : 0;
  activity.cache_use = 1 - 1.0 * cache().free_pages() / cache_size().pages;
  activity.preemptions = static_cast<std::int64_t>(
      scheduler_.preemptions() - std::exchange(reported_preemptions_, scheduler_.preemptions()));
  if (disk_) activity.restored_tokens = disk_->take_restored_tokens();
  runner_.report_metrics(status);
}

void AttentionRank::handle_commands() {
  for (protocol::Command& command : std::exchange(commands_, {})) {
    if (auto* submit = std::get_if<protocol::Submit>(&command)) admit(std::move(*submit));
    const auto* cancel = std::get_if<protocol::Cancel>(&command);
    if (cancel == nullptr || !requests_.contains(cancel->id)) continue;
    if (scheduler_.is_in_flight(cancel->id)) {
      commands_.emplace_back(*cancel);  // its pages are in use until its step ends
    } else {
      remove(cancel->id);
    }
  }
}

void AttentionRank::admit(protocol::Submit submit) {
  if (requests_.contains(submit.id)) throw Error("the front end sent request {} twice", submit.id);
  last_admitted_ = submit.id;
  try {
    protocol::check_request(submit.request, submit.progress, runner_.shape().vocab_size,
                            cache_size().max_model_len);
    speculator_.add(submit.id, static_cast<int>(submit.request.prompt.size()),
                    std::move(submit.request.prediction));
    const RequestState& request = requests_
                                      .try_emplace(submit.id, std::move(submit.request), submit.progress,
                                                   cache_size().max_model_len, &grammars_)
                                      .first->second;
    scheduler_.add(submit.id, request.prefix(), request.next_position(), request.preamble_tokens());
    if (disk_)
      disk_->add(submit.id, submit.model_digest, request.prefix(), request.next_position(),
                 request.preamble_tokens());
    not_begun_.insert(submit.id);
  } catch (const Error& error) {
    front_end().send(protocol::Updates{
        {{submit.id, {.finish = FinishReason::error, .error = error.what()}}}, {}, last_admitted_});
  }
}

void AttentionRank::remove(RequestId id) {
  if (disk_) disk_->remove(id);
  requests_.erase(id);
  scheduler_.remove(id);
  speculator_.remove(id);
  not_begun_.erase(id);
  std::erase(awaiting_masks_, id);
}

bool AttentionRank::work_on_disk() {
  if (!disk_) return false;
  const bool has_progressed = disk_->advance(now());
  const std::optional<EntryCopy> next = disk_->take_copy();
  if (!next) return has_progressed;
  if (!copies_end_at_) copies_end_at_ = now() + (next->copy.is_restore ? kRestoringSeconds : kSavingSeconds);
  begin({.copy = next->copy}, next->entry);
  return true;
}

void AttentionRank::report_unsaved() {
  if (!disk_) return;
  const protocol::Unsaved unsaved{disk_->has_unsaved_entries(), !requests_.empty()};
  if (std::exchange(reported_unsaved_, unsaved) != unsaved) front_end().send(unsaved);
}

/// A request whose grammar is slow sits steps out, so that the others do not wait for its mask.
void AttentionRank::pause_for_mask(RequestId id) {
  if (requests_.at(id).has_mask()) return;
  scheduler_.set_paused(id, true);
  awaiting_masks_.push_back(id);
}

/// Such masks take turns, in the time that decode leaves to prompts.
bool AttentionRank::prepare_a_mask() {
  if (awaiting_masks_.empty() || !steps_[StepKind::decode].slices.empty()) return false;
  if (now() >= pacer_.due_at() && scheduler_.decoding() > 0) return false;
  const RequestId id = awaiting_masks_.front();
  awaiting_masks_.pop_front();
  if (RequestState& request = requests_.at(id); !request.has_mask()) request.prepare_mask();
  scheduler_.set_paused(id, false);
  pause_for_mask(id);
  return true;
}

/// The most urgent step that is in flight or can start. Decode waits until it is due, if prompts have work.
std::optional<StepKind> AttentionRank::choose_step() {
  const double time = now();
  for (const StepKind kind : kStepKinds) {
    if (!steps_[kind].slices.empty()) return kind;
    if (kind == StepKind::decode && settings_.prefills_first) continue;
    if (kind == StepKind::decode && time < pacer_.due_at()) {
      wake_at_ = pacer_.due_at();
    } else if (try_start(kind)) {
      return kind;
    }
  }
  wake_at_.reset();
  pacer_.reset(time);
  return try_start(StepKind::decode) ? std::optional(StepKind::decode) : std::nullopt;
}

bool AttentionRank::is_mid_step_beside(StepKind kind) const {
  return std::ranges::any_of(kStepKinds,
                             [&](StepKind other) { return other != kind && !steps_[other].slices.empty(); });
}

bool AttentionRank::try_start(StepKind kind) {
  const std::uint64_t preemptions_before = scheduler_.preemptions();
  Step& step = steps_[kind] = {scheduler_.schedule(kind), now()};
  // Each time that the count doubles, so that a long shortage does not fill the log.
  if (std::bit_width(scheduler_.preemptions()) > std::bit_width(preemptions_before)) {
    log::warning("the KV cache is full, and preempts requests ({} so far); --kv-cache-memory makes it larger",
                 scheduler_.preemptions());
  }
  if (step.slices.empty()) return false;

  protocol::Updates updates{.last_admitted = last_admitted_, .is_mid_step = is_mid_step_beside(kind)};
  for (const ScheduledTokens& slice : step.slices) {
    RequestState& request = requests_.at(slice.id);
    request.record_start(slice.first_position);
    if (not_begun_.erase(slice.id) > 0) {
      updates.begun.push_back(slice.id);
      pause_for_mask(slice.id);
    }
    if (auto update = request.prefill_update(slice.first_position))
      updates.requests.emplace_back(slice.id, *update);
  }
  if (!updates.begun.empty() || !updates.requests.empty()) front_end().send(std::move(updates));
  if (kind == StepKind::decode) speculator_.add_drafts(step.slices);
  take_turn({plan(step), kind});
  return true;
}

protocol::StepPlan AttentionRank::plan(Step& step) {
  int tokens = 0;
  for (const ScheduledTokens& slice : step.slices) tokens += slice.tokens;
  const models::ModelShape& shape = runner_.shape();
  const scheduler::StepCosts costs{shape.layers, shape.attention_parameters, settings_.ffn_cores_per_core,
                                   settings_.shared_experts_on_ffn};
  const int wanted =
      settings_.ubatches > 0 ? settings_.ubatches : scheduler::choose_ubatch_count(tokens, costs);

  protocol::StepPlan plan;
  std::optional<RequestId> last_id;
  for (const std::vector<ScheduledTokens>& slices :
       scheduler::split_step(step.slices, wanted, settings_.ubatch_split)) {
    std::vector<protocol::StepPlan::Chunk>& ubatch = plan.ubatches.emplace_back();
    for (int row = 0; const ScheduledTokens& slice : slices) {
      const auto& [id, first_position, count, blocks] = slice;
      const RequestState& request = requests_.at(id);
      const auto tokens_from = [&](int position) {
        return std::clamp(slice.first_position + slice.tokens - position, 0, slice.tokens);
      };
      const int sampled = tokens_from(request.next_position());
      const int outputs = std::max(sampled, tokens_from(speculator_.first_read_position(slice)));
      const int history = std::min(shape.ngram_history, first_position);
      ubatch.push_back({request.inputs(first_position, count), first_position, outputs, *blocks, id,
                        request.has_draft(), request.inputs(first_position - history, history)});
      if (std::exchange(last_id, id) == id)
        ubatch.back().blocks.resumes_from.reset();  // an earlier micro-batch restores the snapshot
      row += outputs;
      for (int left = sampled; left > 0; --left)
        step.unsampled.push_back({id, static_cast<int>(plan.ubatches.size()) - 1, row - left});
    }
  }
  return plan;
}

void AttentionRank::take_turn(protocol::Turn turn) {
  turn.is_brief = turn.kind == StepKind::decode || scheduler_.decoding() > 0;
  if (!turn.logits) copies_end_at_.reset();
  begin(std::move(turn));
}

void AttentionRank::begin(protocol::Turn turn, std::span<int> entry) {
  turn.rollbacks = speculator_.take_rollbacks();
  if (exchange::PeerGroup& peers = runner_.peers(); peers.shard().count > 1) {
    const std::string message = encode(turn);
    turn_bytes_ = static_cast<int>(message.size());
    turn_words_.assign(ceil_div(message.size(), sizeof(int)), 0);
    message.copy(reinterpret_cast<char*>(turn_words_.data()), message.size());
    peers.broadcast({&turn_bytes_, 1});
    peers.broadcast(turn_words_);
    peers.advance();  // before our own part, so that the followers work meanwhile
  }
  runner_.begin(std::move(turn), entry);
}

/// All of a step's tokens reach the last layer together, so each layer counts as its share of them.
void AttentionRank::report_progress(Step& step, double progress) {
  constexpr int kMinTokens = 256;  // a smaller slice is over too soon to be worth the messages
  if (std::exchange(step.reported_progress, progress) == progress) return;
  protocol::Updates updates{.last_admitted = last_admitted_};
  for (const auto& [id, first_position, tokens, blocks] : step.slices) {
    if (tokens < kMinTokens) continue;
    if (auto update = requests_.at(id).prefill_update(first_position + static_cast<int>(progress * tokens)))
      updates.requests.emplace_back(id, *update);
  }
  if (!updates.requests.empty()) front_end().send(std::move(updates));
}

void AttentionRank::conclude(StepKind kind) {
  Step& step = steps_[kind];
  const auto is_sampled = [&] { return step.unsampled.empty() && step.logit_owners.empty(); };
  if (!is_sampled()) sample(kind);
  if (!is_sampled()) return;
  if (!step.sampled_at) {
    step.sampled_at = now();
    for (const auto& [id, update] : step.updates) {
      for (const ScoredToken& token : update.tokens) scheduler_.extend(id, token.id);
    }
    speculator_.settle(kind, step.slices);
  }
  if (std::optional<protocol::Turn> turn = speculator_.next_turn(kind)) return take_turn(std::move(*turn));
  if (kind == StepKind::decode) {
    pacer_.record_step(step.started_at, now());
    speculator_.record_times(*step.sampled_at - step.started_at, now() - *step.sampled_at);
  }
  finish(kind);
}

/// Samples the next outputs of one micro-batch. With followers that takes two calls, as they have parts of
/// the head.
void AttentionRank::sample(StepKind kind) {
  Step& step = steps_[kind];
  const std::int64_t start = profiler().now();
  if (step.logit_owners.empty()) ask_for_logits(kind);
  const auto rows = static_cast<int>(step.logit_owners.size());
  if (rows == 0) return;
  if (!runner_.is_in_turn())
    sampler_.sample(runner_.logits(kind), std::exchange(step.logit_owners, {}), requests_, step.updates);
  profiler().record({.kind = Span::Kind::sampling, .rows = rows, .start_microseconds = start, .step = kind});
}

void AttentionRank::ask_for_logits(StepKind kind) {
  Step& step = steps_[kind];
  protocol::LogitRows wanted{step.unsampled.front().ubatch};
  for (; !step.unsampled.empty() && std::ssize(wanted.rows) < StepRunner::kLogitRows;
       step.unsampled.pop_front()) {
    const Output& output = step.unsampled.front();
    if (output.ubatch != wanted.ubatch) break;
    if (!requests_.at(output.owner).wants_logits()) continue;
    step.logit_owners.push_back(output.owner);
    wanted.rows.push_back(output.row);
  }
  if (!wanted.rows.empty()) take_turn({.kind = kind, .logits = std::move(wanted)});
}

void AttentionRank::finish(StepKind kind) {
  Step step = std::exchange(steps_[kind], {});
  scheduler_.finish(kind);
  for (const ScheduledTokens& slice : step.slices) {
    if (disk_) disk_->record_step(slice, requests_.at(slice.id).prefix());
  }
  protocol::Updates updates{.requests = std::move(step.updates),
                            .last_admitted = last_admitted_,
                            .ends_step = true,
                            .is_mid_step = is_mid_step_beside(kind)};

  // Only where a benchmark's clock starts or stops, as sending them takes time too.
  const auto begins_or_ends_reply = [&](const auto& entry) {
    return entry.second.finish != FinishReason::none || requests_.at(entry.first).reply_tokens() == 1;
  };
  if (settings_.projected_threads > 0 && std::ranges::any_of(updates.requests, begins_or_ends_reply))
    updates.requests.front().second.jobs = device_.take_job_times();

  for (const auto& [id, update] : updates.requests) {
    if (requests_.at(id).has_overflowed()) {
      scheduler_.invalidate_pages(id);
      if (disk_) disk_->invalidate(id);
    }
    if (update.finish != FinishReason::none) {
      remove(id);
    } else if (!update.tokens.empty()) {
      pause_for_mask(id);
    }
  }
  report_unsaved();  // first, as a host that is leaving is dismissed when its last request ends
  front_end().send(std::move(updates));
}

std::unique_ptr<Rank> make_attention_rank(const Architecture& architecture, const Checkpoint& checkpoint,
                                          Device& device, const protocol::Assignment& assignment,
                                          const RankIo& io) {
  if (assignment.shard > 0)
    return std::make_unique<FollowerRank>(architecture, checkpoint, device, assignment, io);
  return std::make_unique<AttentionRank>(architecture, checkpoint, device, assignment, io);
}

}  // namespace cleave::ranks

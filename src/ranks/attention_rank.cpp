#include "ranks/attention_rank.hpp"

#include <algorithm>
#include <bit>

#include "base/log.hpp"
#include "protocol/message_checks.hpp"
#include "ranks/follower_rank.hpp"
#include "sampling/logit_row.hpp"

namespace cleave::ranks {
namespace {

std::string describe_overflow(int position, DType dtype) {
  return fmt::format("the model's activations became infinite or NaN by position {}; {}", position,
                     dtype == DType::float16
                         ? "they may have overflowed float16, so start with --dtype bfloat16"
                         : "the weights may be damaged, so check or download them again");
}

}  // namespace

AttentionRank::AttentionRank(const Architecture& architecture, const Checkpoint& checkpoint, Device& device,
                             const protocol::Assignment& assignment, RankIo io)
    : Rank(io, device, architecture.shape().layers, assignment.placement),
      device_(device),
      settings_(assignment.settings),
      grammars_(std::move(settings_.token_bytes)),
      runner_(architecture, checkpoint, device, assignment, profiler()),
      scheduler_(settings_.batch, {runner_.cache_size().pages, runner_.shape().cache.page_tokens,
                                   runner_.cache_size().state_slots, settings_.prefix_caching}) {}

bool AttentionRank::work() {
  if (!runner_.is_running()) {
    if (!is_busy_) device_.take_job_times();  // those of loading and idling
    handle_commands();  // only between steps, so that no cancellation frees a page in use
    const std::vector<ScheduledTokens> slices = schedule();
    if (std::exchange(is_busy_, !slices.empty()) && slices.empty())
      front_end().send(protocol::Updates{.last_admitted = last_admitted_, .goes_idle = true});
    if (slices.empty()) return runner_.advance();
    report_begun(slices);
    start(plan(slices));
  }
  const bool advanced = runner_.advance();
  if (!runner_.is_running()) finish_step();
  return advanced;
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
  runner_.report_metrics(status);
}

void AttentionRank::handle_commands() {
  for (protocol::Command& command : std::exchange(commands_, {})) {
    if (auto* submit = std::get_if<protocol::Submit>(&command)) admit(std::move(*submit));
    if (const auto* cancel = std::get_if<protocol::Cancel>(&command)) remove(cancel->id);
  }
}

void AttentionRank::admit(protocol::Submit submit) {
  if (requests_.contains(submit.id)) throw Error("the front end sent request {} twice", submit.id);
  last_admitted_ = submit.id;
  try {
    protocol::check_request(submit.request, submit.progress, runner_.shape().vocab_size,
                            cache_size().max_model_len);
    const RequestState& request = requests_
                                      .try_emplace(submit.id, std::move(submit.request), submit.progress,
                                                   cache_size().max_model_len, &grammars_)
                                      .first->second;
    scheduler_.add(submit.id, request.prefix(), request.next_position());
    not_begun_.insert(submit.id);
  } catch (const Error& error) {
    front_end().send(protocol::Updates{
        {{submit.id, {.finish = FinishReason::error, .error = error.what()}}}, {}, last_admitted_});
  }
}

void AttentionRank::remove(RequestId id) {
  if (requests_.erase(id) > 0) scheduler_.remove(id);
  not_begun_.erase(id);
}

std::vector<AttentionRank::ScheduledTokens> AttentionRank::schedule() {
  const std::uint64_t preemptions_before = scheduler_.preemptions();
  std::vector<ScheduledTokens> slices = scheduler_.schedule();
  // Each time that the count doubles, so that a long shortage does not fill the log.
  if (std::bit_width(scheduler_.preemptions()) > std::bit_width(preemptions_before)) {
    log::warning("the KV cache is full, and preempts requests ({} so far); --kv-cache-memory makes it larger",
                 scheduler_.preemptions());
  }
  return slices;
}

void AttentionRank::report_begun(std::span<const ScheduledTokens> step) {
  protocol::Updates updates{.last_admitted = last_admitted_};
  for (const ScheduledTokens& slice : step) {
    if (not_begun_.erase(slice.id) > 0) updates.begun.push_back(slice.id);
  }
  if (!updates.begun.empty()) front_end().send(std::move(updates));
}

protocol::StepPlan AttentionRank::plan(std::span<const ScheduledTokens> step) {
  int tokens = 0;
  for (const ScheduledTokens& slice : step) tokens += slice.tokens;
  const models::ModelShape& shape = runner_.shape();
  const scheduler::StepCosts costs{shape.layers, shape.attention_parameters, settings_.ffn_cores_per_core,
                                   settings_.shared_experts_on_ffn};
  const int wanted =
      settings_.ubatches > 0 ? settings_.ubatches : scheduler::choose_ubatch_count(tokens, costs);

  protocol::StepPlan plan;
  std::optional<RequestId> last_id;
  for (const std::vector<ScheduledTokens>& slices :
       scheduler::split_step(step, wanted, settings_.ubatch_split)) {
    std::vector<protocol::StepPlan::Chunk>& ubatch = plan.ubatches.emplace_back();
    for (const auto& [id, first_position, count, blocks] : slices) {
      RequestState& request = requests_.at(id);
      request.record_start(first_position);
      const int outputs = std::clamp(first_position + count - request.next_position(), 0, count);
      const std::span ids = request.tokens().subspan(first_position, count);
      ubatch.push_back({{ids.begin(), ids.end()}, first_position, outputs, *blocks});
      if (std::exchange(last_id, id) == id)
        ubatch.back().blocks.resumes_from.reset();  // an earlier micro-batch restores the snapshot
      owner_of_output_.insert(owner_of_output_.end(), outputs, id);
    }
  }
  return plan;
}

void AttentionRank::start(protocol::StepPlan plan) {
  if (exchange::PeerGroup& peers = runner_.peers(); peers.shard().count > 1) {
    const std::string message = encode(plan);
    plan_bytes_ = static_cast<int>(message.size());
    plan_words_.assign(ceil_div(message.size(), sizeof(int)), 0);
    message.copy(reinterpret_cast<char*>(plan_words_.data()), message.size());
    peers.broadcast({&plan_bytes_, 1});
    peers.broadcast(plan_words_);
  }
  runner_.start(std::move(plan));
}

void AttentionRank::sample_outputs(MicroBatch& ubatch, std::span<const RequestId> owners,
                                   protocol::Updates& updates) {
  for (int first = 0; first < ubatch.rows(); first += kLogitRows) {
    const int rows = std::min(kLogitRows, ubatch.rows() - first);
    runner_.logits(ubatch, first, logits_.reshape(device_, rows, runner_.shape().vocab_size));
    std::vector<int> first_rows;  // of each request, whose rows are consecutive
    for (int row = 0; row < rows; ++row) {
      const RequestId id = owners[first + row];
      if (row == 0 || id != owners[first + row - 1]) first_rows.push_back(row);
      if (updates.requests.empty() || updates.requests.back().first != id)
        updates.requests.push_back({id, {}});
    }
    const RequestUpdates requests = std::span(updates.requests).last(first_rows.size());
    first_rows.push_back(rows);
    if (!sample_on_device(requests)) sample_on_host(requests, first_rows);
  }
}

/// A request with several rows is scoring its prompt, and so never gets as far as the Device.
bool AttentionRank::sample_on_device(RequestUpdates requests) {
  std::vector<SampleParams> samples;
  for (const auto& [id, update] : requests) {
    const std::optional<SampleParams> next = requests_.at(id).device_sample_params();
    if (!next) return false;
    samples.push_back(*next);
  }
  std::vector<TokenId> tokens(samples.size());
  if (!device_.sample_tokens({logits_, samples, tokens})) return false;
  for (int row = 0; auto& [id, update] : requests) {
    if (const TokenId token = tokens[row++]; token == SampleArgs::kOverflow) {
      fail_overflowed(id, update);
    } else {
      requests_.at(id).accept(token, update);
    }
  }
  return true;
}

/// Each request is a task, with its penalties, its grammar's mask and its log-probabilities.
void AttentionRank::sample_on_host(RequestUpdates requests, std::span<const int> first_rows) {
  const std::size_t vocab_size = logits_.cols;
  host_logits_.resize(logits_.rows * vocab_size);
  device_.download(logits_, host_logits_);
  device_.for_each("sampling", static_cast<int>(requests.size()), [&](int index) {
    auto& [id, update] = requests[index];
    for (int row = first_rows[index]; row < first_rows[index + 1]; ++row)
      consume(id, std::span(host_logits_).subspan(row * vocab_size, vocab_size), update);
  });
}

void AttentionRank::consume(RequestId id, std::span<const float> logits, GenerationUpdate& update) {
  if (update.finish == FinishReason::error) return;  // at an earlier token of a scored prompt
  if (sampling::are_finite(logits)) return requests_.at(id).consume(logits, update);
  fail_overflowed(id, update);
}

void AttentionRank::fail_overflowed(RequestId id, GenerationUpdate& update) {
  const RequestState& request = requests_.at(id);
  update.finish = FinishReason::error;
  update.error = describe_overflow(request.next_position(), settings_.numerics.dtype);
  log::warning("failed a request of {} tokens: {}", request.tokens().size(), update.error);
  const std::lock_guard lock(overflow_mutex_);
  scheduler_.invalidate_pages(id);
}

void AttentionRank::finish_step() {
  protocol::Updates updates{.last_admitted = last_admitted_, .ends_step = true};
  const std::int64_t start = profiler().now();
  std::span<const RequestId> owners = owner_of_output_;
  for (MicroBatch& ubatch : runner_.ubatches()) {
    sample_outputs(ubatch, owners, updates);
    owners = owners.subspan(ubatch.rows());
  }
  profiler().record({.kind = Span::Kind::sampling,
                     .rows = static_cast<int>(owner_of_output_.size()),
                     .start_microseconds = start});
  owner_of_output_.clear();

  // Only where a benchmark's clock starts or stops, as sending them takes time too.
  const auto begins_or_ends_reply = [&](const auto& entry) {
    return entry.second.finish != FinishReason::none || requests_.at(entry.first).reply_tokens() == 1;
  };
  if (settings_.projected_threads > 0 && std::ranges::any_of(updates.requests, begins_or_ends_reply))
    updates.requests.front().second.jobs = device_.take_job_times();

  for (const auto& [id, update] : updates.requests) {
    if (update.finish != FinishReason::none) {
      remove(id);
    } else if (!update.tokens.empty()) {
      scheduler_.extend(id, update.tokens.back().id);
    }
  }
  front_end().send(std::move(updates));
}

std::unique_ptr<Rank> make_attention_rank(const Architecture& architecture, const Checkpoint& checkpoint,
                                          Device& device, const protocol::Assignment& assignment, RankIo io) {
  if (assignment.shard > 0)
    return std::make_unique<FollowerRank>(architecture, checkpoint, device, assignment, io);
  return std::make_unique<AttentionRank>(architecture, checkpoint, device, assignment, io);
}

}  // namespace cleave::ranks

#include "server/core/completion.hpp"

#include <exception>
#include <ranges>
#include <utility>

namespace cleave::core {
namespace {

using monitor::Outcome;

// Rough sizes in JSON, by which the work of writing is sorted among the threads.
constexpr std::int64_t kBytesPerEchoedToken = 8;
constexpr std::int64_t kBytesPerScoredToken = 64;  // and for each of its alternatives

std::int64_t bytes_to_write(const GenerationUpdate& update, const CompletionRequest& request) {
  const std::int64_t tokens = std::ssize(update.prompt) + std::ssize(update.tokens);
  return tokens * (1 + request.logprobs.value_or(0)) * kBytesPerScoredToken;
}

}  // namespace

Completions::Completion::Completion(Completions& owner, const Call& call,
                                    std::shared_ptr<const CompletionRequest> request,
                                    std::unique_ptr<ReplyWriter> writer)
    : owner_(owner),
      responder_(call.responder),
      dialect_(*call.dialect),
      request_(std::move(request)),
      writer_(std::move(writer)),
      strand_(std::make_shared<Strand>(owner.writers_)),
      log_entry_(call.log_entry),
      last_event_(Clock::now()),
      unfinished_(request_->choice_count()) {
  choices_.reserve(unfinished_);
  for (const Prompt& prompt : request_->prompts) {
    const std::int64_t length = std::ssize(prompt.tokens);
    missing_scores_.push_back(request_->scores_prompt ? length - 1 : 0);
    if (request_->echo) echo_bytes_ += length * request_->choices_per_prompt * kBytesPerEchoedToken;
    const ChoiceDecoder decoder(*request_->model, prompt, request_->text);
    for (int i = 0; i < request_->choices_per_prompt; ++i)
      choices_.push_back({.decoder = decoder.sibling(), .usage = {.prompt_tokens = length}});
  }
  strand_->set_shared_bytes(echo_bytes_);
}

void Completions::Completion::start(std::int64_t prompt_bytes) {
  // Copying is about a hundred times as fast as writing JSON.
  strand_->post(prompt_bytes / 100, guarded([this] { submit(); }));
  responder_->when_abandoned([this, weak = weak_from_this()] {
    if (const auto self = weak.lock())
      strand_->post(0, guarded([this] { end(monitor::LogEntry::kClientLeft); }));
  });
}

void Completions::Completion::interrupt(const ApiError& error) {
  strand_->post(0, guarded([this, error] { fail(error); }));
}

Strand::Step Completions::Completion::guarded(std::function<void()> step) {
  return [self = shared_from_this(), step = std::move(step)] {
    try {
      step();
    } catch (const ApiError& error) {
      self->fail(error);
    } catch (const std::exception& error) {
      self->fail({500, describe_failure(error)});
    }
  };
}

void Completions::Completion::submit() {
  count_held_bytes();  // a writer may start with a copy of part of the request
  std::vector<Engine::Submission> batch;
  for (int i = 0; i < request_->choice_count(); ++i) {
    const auto listener = [this, self = shared_from_this(), i](GenerationUpdate update) {
      const std::int64_t bytes = bytes_to_write(update, *request_);
      strand_->post(bytes, guarded([this, i, update = std::move(update)]() mutable {
                      on_update(i, std::move(update));
                    }));
    };
    batch.push_back({request_->generation_for(i), listener});
  }
  const std::vector<RequestId> ids = owner_.monitor_.meter().submit(log_entry_.number, std::move(batch));
  for (std::size_t i = 0; i < ids.size(); ++i) choices_[i].running = ids[i];
  if (request_->stream) keep_alive();
}

void Completions::Completion::on_update(int index, GenerationUpdate update) {
  // The error came after accepted drafts, whose tokens are still sent.
  if (update.finish == FinishReason::error && !update.tokens.empty()) {
    GenerationUpdate before = update;
    before.finish = FinishReason::none;
    on_update(index, std::move(before));
  }
  if (!choices_[index].running) return;  // it was under way when a stop string ended the choice
  if (update.finish != FinishReason::none) choices_[index].running.reset();
  if (update.finish == FinishReason::error) return fail({update.is_unavailable ? 503 : 500, update.error});

  if (!began_) began_ = Clock::now();
  if (!first_token_ && !update.tokens.empty()) first_token_ = Clock::now();
  choices_[index].usage.cached_tokens = update.cached_tokens;
  if (update.prefilled_tokens) return;

  const int per_prompt = request_->choices_per_prompt;
  const bool has_scores = !update.prompt.empty();
  std::int64_t& missing_scores = missing_scores_[index / per_prompt];
  missing_scores -= std::ssize(update.prompt);
  writer_->add_prompt_scores(index / per_prompt, std::exchange(update.prompt, {}));
  count_held_bytes();
  if (missing_scores > 0 && index % per_prompt != 0)
    return choices_[index].deferred.push_back(std::move(update));
  if (has_scores && missing_scores == 0) {
    for (int i = index + 1; i < index + per_prompt; ++i) {
      for (GenerationUpdate& each : std::exchange(choices_[i].deferred, {})) advance(i, std::move(each));
    }
  }
  advance(index, std::move(update));
  if (unfinished_ == 0) succeed();
}

/// The tokens of a step with a draft are taken one by one, so that a stream's events are the same without it.
void Completions::Completion::advance(int index, GenerationUpdate update) {
  Choice& choice = choices_[index];
  if (choice.has_finished) return;
  if (!update.draft || update.tokens.empty()) return write_delta(index, std::move(update));
  const VerifiedDraft predicted =
      update.draft->drafter == DrafterKind::prediction ? *update.draft : VerifiedDraft{};
  choice.usage.rejected_prediction_tokens += predicted.tokens - predicted.accepted;
  for (int place = 0; place < std::ssize(update.tokens) && !choice.has_finished; ++place) {
    choice.usage.accepted_prediction_tokens += place < predicted.accepted ? 1 : 0;
    write_delta(index,
                {.tokens = {std::move(update.tokens[place])},
                 .finish = place + 1 < std::ssize(update.tokens) ? FinishReason::none : update.finish});
  }
}

void Completions::Completion::write_delta(int index, GenerationUpdate update) {
  Choice& choice = choices_[index];
  ChoiceDelta delta = choice.decoder.push(std::move(update));
  if (!delta.has_output()) return;
  choice.usage.completion_tokens += std::ssize(delta.tokens);
  choice.usage.reasoning_tokens += delta.reasoning_tokens;
  if (delta.finish != FinishReason::none) {
    cancel(choice, Outcome::stop);
    choice.has_finished = true;
    --unfinished_;
  }
  ReplyWriter::Events events = writer_->add_delta(index, std::move(delta), choice.usage);
  count_held_bytes();
  send_events(std::move(events));
}

void Completions::Completion::count_held_bytes() {
  const std::int64_t bytes = writer_->held_bytes();
  if (std::exchange(held_bytes_, bytes) == bytes) return;
  if (bytes > request_->limits.reply_bytes) throw request_->reply_too_large();
  strand_->set_shared_bytes(echo_bytes_ + bytes);  // any step may be the one that writes it all
  owner_.set_reply_bytes(shared_from_this(), bytes);
}

Usage Completions::Completion::total_usage() const {
  Usage total;
  for (int i = 0; i < request_->choice_count(); ++i) {
    const Usage& usage = choices_[i].usage;
    total.completion_tokens += usage.completion_tokens;
    total.reasoning_tokens += usage.reasoning_tokens;
    total.accepted_prediction_tokens += usage.accepted_prediction_tokens;
    total.rejected_prediction_tokens += usage.rejected_prediction_tokens;
    if (i % request_->choices_per_prompt != 0) continue;  // a prompt counts once
    total.prompt_tokens += usage.prompt_tokens;
    total.cached_tokens += usage.cached_tokens;
  }
  return total;
}

// Both of these call `end` first, so that a client which asks again at once finds its place free.
void Completions::Completion::succeed() {
  end(200);
  if (!request_->stream) return responder_->send({.body = writer_->finish_whole(total_usage())});
  send_events(writer_->finish_stream(total_usage()));
  responder_->close_stream();
}

void Completions::Completion::fail(const ApiError& error) {
  end(error.status);
  if (!has_opened_stream_) {
    writer_.reset();  // frees the reply so far
    return responder_->send(dialect_.error_response(error));
  }
  send_events(writer_->fail_stream(error));
  responder_->close_stream();
}

void Completions::Completion::end(int status) {
  if (std::exchange(has_ended_, true)) return;
  strand_->close();
  owner_.remove(shared_from_this());
  // The last first, or the engine would start a held choice in the place of each that ran.
  for (Choice& choice : std::views::reverse(choices_)) cancel(choice, Outcome::abort);
  const Usage usage = total_usage();
  log_entry_.generation = {.choices = request_->choice_count(),
                           .prompt_tokens = usage.prompt_tokens,
                           .cached_tokens = usage.cached_tokens,
                           .completion_tokens = usage.completion_tokens,
                           .began = began_,
                           .first_token = first_token_};
  owner_.monitor_.log().write(log_entry_, status);
}

void Completions::Completion::cancel(Choice& choice, Outcome outcome) {
  if (const auto id = std::exchange(choice.running, std::nullopt))
    owner_.monitor_.meter().cancel(*id, outcome);
}

// The status waits for the first event, so that a request which fails before it gets a status that says so.
void Completions::Completion::send_events(ReplyWriter::Events events) {
  for (http::Cord& event : events) {
    if (!std::exchange(has_opened_stream_, true)) responder_->open_stream();
    responder_->write_stream(std::move(event));
    last_event_ = Clock::now();
  }
}

void Completions::Completion::keep_alive() {
  const auto silence = request_->limits.stream_silence;
  if (Clock::now() >= last_event_ + silence) send_events(writer_->keep_alive(total_usage()));
  strand_->post_at(last_event_ + silence, guarded([this] { keep_alive(); }));
}

}  // namespace cleave::core

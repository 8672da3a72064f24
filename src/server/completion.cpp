#include "server/completion.hpp"

#include <exception>
#include <optional>
#include <utility>
#include <vector>

#include "server/completion_writer.hpp"
#include "server/responses.hpp"
#include "server/shared_prompt.hpp"

namespace cleave::server {

constexpr int kWriterThreads = 2;

/// One request from submission to the end of its response. The engine's listeners keep it alive.
class Completion : public std::enable_shared_from_this<Completion> {
 public:
  Completion(CompletionRequest request, std::shared_ptr<HttpReply> reply, const ServedModel& model,
             RequestMeter& meter, std::shared_ptr<TaskQueue> writers, std::shared_ptr<OpenCompletions> open)
      : request_(std::move(request)),
        reply_(std::move(reply)),
        model_(model),
        meter_(meter),
        open_(std::move(open)),
        strand_(std::make_shared<Strand>(std::move(writers))),
        writer_(request_, model),
        unfinished_(request_.choice_count()) {}

  void start() {
    prompts_.resize(request_.prompts.size());
    if (!request_.stream) wholes_.resize(unfinished_, {request_, model_});
    choices_.reserve(unfinished_);
    for (const Prompt& prompt : request_.prompts) {
      const ChoiceDecoder decoder(model_, prompt, request_.text);
      for (int i = 0; i < request_.choices_per_prompt; ++i) {
        choices_.push_back(
            {.decoder = decoder.sibling(), .usage = {.prompt_tokens = std::ssize(prompt.tokens)}});
      }
    }
    open_->add(shared_from_this(), request_);
    in_turn([this] { submit(); });
    reply_->when_abandoned([weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->in_turn([&completion = *self] { completion.end(); });
    });
  }

  void interrupt(const ApiError& error) {
    in_turn([this, error] { fail(error); });
  }

 private:
  struct Choice {
    ChoiceDecoder decoder;
    std::optional<RequestId> running;
    std::vector<GenerationUpdate> early;  // that came while its prompt's first choice was still scoring it
    bool has_begun = false;
    bool has_finished = false;
    Usage usage;
  };

  /// All that follows runs through here, one step at a time.
  void in_turn(Task step) {
    strand_->push([self = shared_from_this(), step = std::move(step)] {
      if (self->ended_) return;
      try {
        step();
      } catch (const ApiError& error) {
        self->fail(error);
      } catch (const std::exception& error) {
        self->fail({500, describe_failure(error)});
      }
    });
  }

  void submit() {
    for (int i = 0; i < request_.choice_count(); ++i) {
      const auto listener = [self = shared_from_this(), i](GenerationUpdate update) {
        self->in_turn([&completion = *self, i, update = std::move(update)]() mutable {
          completion.hear(i, std::move(update));
        });
      };
      choices_[i].running = meter_.submit(request_.generation_for(i), listener);
    }
  }

  void hear(int index, GenerationUpdate update) {
    if (!choices_[index].running) return;  // it was under way when a stop string ended the choice
    if (update.finish != FinishReason::none) choices_[index].running.reset();
    if (update.finish == FinishReason::error) return fail({update.is_unavailable ? 503 : 500, update.error});

    SharedPrompt& prompt = shared_prompt(index);
    const int per_prompt = request_.choices_per_prompt;
    if (prompt.lacks_scores() && index % per_prompt != 0)
      return choices_[index].early.push_back(std::move(update));
    if (!update.prompt.empty()) {
      changing(prompt, [&] { prompt.add_scores(std::move(update.prompt)); });
      for (int i = index + 1; i < index + per_prompt && !prompt.lacks_scores(); ++i) {
        for (GenerationUpdate& early : std::exchange(choices_[i].early, {})) advance(i, std::move(early));
      }
    }
    advance(index, std::move(update));
    if (unfinished_ == 0) succeed();
  }

  void advance(int index, GenerationUpdate update) {
    Choice& choice = choices_[index];
    if (choice.has_finished) return;
    choice.usage.cached_tokens = update.cached_tokens;
    ChoiceDelta delta = choice.decoder.push(std::move(update));
    if (!delta.has_news()) return;
    choice.usage.completion_tokens += std::ssize(delta.tokens);
    choice.usage.reasoning_tokens += delta.reasoning_tokens;
    if (delta.finish != FinishReason::none) {
      cancel(choice, Outcome::stop);
      choice.has_finished = true;
      --unfinished_;
    }
    write(index, std::move(delta));
  }

  void write(int index, ChoiceDelta delta) {
    SharedPrompt& prompt = shared_prompt(index);
    for (PlacedToken& placed : delta.tokens) placed.text_offset += prompt.characters();
    const bool is_first = !std::exchange(choices_[index].has_begun, true);
    ChoiceDraft draft(request_, model_);
    if (is_first) changing(prompt, [&] { draft = prompt.take_opening(); });
    if (request_.stream) {
      draft.add(std::move(delta));
      for (Cord& chunk : writer_.chunks(index, std::move(draft), is_first, choices_[index].usage)) {
        send_event(std::move(chunk));
      }
    } else {
      changing(wholes_[index], [&] {
        if (is_first) wholes_[index] = std::move(draft);
        wholes_[index].add(std::move(delta));
      });
    }
  }

  SharedPrompt& shared_prompt(int choice) {
    std::optional<SharedPrompt>& prompt = prompts_[choice / request_.choices_per_prompt];
    if (!prompt) hold(prompt.emplace(request_, model_, request_.prompt_of(choice)).size());
    return *prompt;
  }

  /// Counts what `change` adds to a part of the reply, or frees.
  void changing(const auto& part, const auto& change) {
    const std::int64_t before = part.size();
    change();
    hold(part.size() - before);
  }

  void hold(std::int64_t more_bytes) {
    if (more_bytes == 0) return;
    held_bytes_ += more_bytes;
    if (held_bytes_ > open_->limits().reply_bytes) throw reply_too_large(open_->limits());
    if (const auto largest = open_->set_reply_bytes(this, held_bytes_)) {
      largest->interrupt({503,
                          "the server holds too many large replies; stream this one, or try again shortly",
                          {},
                          "queue_full"});
    }
  }

  Usage total_usage() const {
    Usage total;
    for (int i = 0; i < request_.choice_count(); ++i) {
      const Usage& usage = choices_[i].usage;
      total.completion_tokens += usage.completion_tokens;
      total.reasoning_tokens += usage.reasoning_tokens;
      if (i % request_.choices_per_prompt != 0) continue;  // a prompt counts once
      total.prompt_tokens += usage.prompt_tokens;
      total.cached_tokens += usage.cached_tokens;
    }
    return total;
  }

  // Both end first, so that a client which asks again at once finds its place free.
  void succeed() {
    end();
    if (request_.stream) {
      if (request_.include_usage) send_event(writer_.usage_chunk(total_usage()));
      close_stream();
    } else {
      reply_->send({.body = writer_.whole(std::move(wholes_), total_usage())});
    }
  }

  void fail(const ApiError& error) {
    end();
    wholes_.clear();
    HttpResponse response = error_response(error);
    if (has_opened_stream_) {
      send_event(std::move(response.body));
      close_stream();
    } else {
      reply_->send(std::move(response));
    }
  }

  void end() {
    ended_ = true;
    open_->remove(this);
    for (Choice& choice : choices_) cancel(choice, Outcome::abort);
  }

  void cancel(Choice& choice, Outcome outcome) {
    if (const auto id = std::exchange(choice.running, std::nullopt)) meter_.cancel(*id, outcome);
  }

  // The status waits for the first event, so that a request which fails before it gets a status that says so.
  void send_event(Cord data) {
    if (!std::exchange(has_opened_stream_, true)) reply_->open_stream();
    Cord event = "data: ";
    event.splice(data);
    event += "\n\n";
    reply_->write_stream(std::move(event));
  }

  void close_stream() {
    send_event("[DONE]");
    reply_->close_stream();
  }

  const CompletionRequest request_;
  std::shared_ptr<HttpReply> reply_;
  const ServedModel& model_;
  RequestMeter& meter_;
  std::shared_ptr<OpenCompletions> open_;
  std::shared_ptr<Strand> strand_;
  CompletionWriter writer_;
  int unfinished_;
  std::vector<Choice> choices_;
  std::vector<std::optional<SharedPrompt>> prompts_;  // each from its first update on
  std::vector<ChoiceDraft> wholes_;                   // unless it streams
  std::int64_t held_bytes_ = 0;                       // of these two
  bool has_opened_stream_ = false;
  bool ended_ = false;
};

Completions::Completions(const ServedModel& model, RequestMeter& meter, const CompletionLimits& limits)
    : model_(model),
      meter_(meter),
      writers_(std::make_shared<TaskQueue>(kWriterThreads)),
      open_(std::make_shared<OpenCompletions>(limits)) {}

bool Completions::is_full() const { return open_->is_full(); }

ApiError Completions::queue_is_full() const { return open_->queue_is_full(); }

void Completions::start(CompletionRequest request, std::shared_ptr<HttpReply> reply) {
  std::make_shared<Completion>(std::move(request), std::move(reply), model_, meter_, writers_, open_)
      ->start();
}

void Completions::stop(const ApiError& error) {
  for (const auto& completion : open_->all()) completion->interrupt(error);
  writers_->stop();
}

}  // namespace cleave::server

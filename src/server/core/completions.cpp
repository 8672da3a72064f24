#include "server/core/completions.hpp"

#include <algorithm>
#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <boost/asio/post.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/thread_pool.hpp>

#include "base/byte_size.hpp"

namespace cleave::core {
namespace {

namespace asio = boost::asio;
using monitor::Outcome;

constexpr std::int64_t kMaxPromptBytes = std::int64_t{1} << 30;

/// The engine keeps a copy of these for every choice, so a small request for many choices can take much.
std::int64_t prompt_bytes_of(const CompletionRequest& request) {
  const std::size_t shared = request.grammar.size() + std::span(request.text.stop_tokens).size_bytes() +
                             std::span(request.sampling.logit_bias).size_bytes();
  std::int64_t bytes = 0;
  for (const Prompt& prompt : request.prompts) bytes += std::span(prompt.tokens).size_bytes() + shared;
  return bytes * request.choices_per_prompt;
}

}  // namespace

struct Completions::Threads {
  asio::thread_pool pool{2};
};

/// One request from submission to the end of its response. The engine's listeners keep it alive, even past
/// the server, so once it has ended it touches nothing of the server's.
class Completions::Completion : public std::enable_shared_from_this<Completion> {
 public:
  Completion(Completions& owner, const Call& call, std::shared_ptr<const CompletionRequest> request,
             std::unique_ptr<ReplyWriter> writer)
      : owner_(owner),
        responder_(call.responder),
        dialect_(*call.dialect),
        request_(std::move(request)),
        writer_(std::move(writer)),
        strand_(owner.threads_->pool.get_executor()),
        unfinished_(request_->choice_count()) {}

  void start() {
    choices_.reserve(unfinished_);
    for (const Prompt& prompt : request_->prompts) {
      missing_scores_.push_back(request_->scores_prompt ? std::ssize(prompt.tokens) - 1 : 0);
      const ChoiceDecoder decoder(*request_->model, prompt, request_->text);
      for (int i = 0; i < request_->choices_per_prompt; ++i) {
        choices_.push_back(
            {.decoder = decoder.sibling(), .usage = {.prompt_tokens = std::ssize(prompt.tokens)}});
      }
    }
    owner_.admit(shared_from_this(), *request_);
    post([this] { submit(); });
    responder_->when_abandoned([this, weak = weak_from_this()] {
      if (const auto self = weak.lock()) post([this] { end(); });
    });
  }

  void interrupt(const ApiError& error) {
    post([this, error] { fail(error); });
  }

 private:
  struct Choice {
    ChoiceDecoder decoder;
    std::optional<RequestId> running;
    std::vector<GenerationUpdate> deferred;  // until its prompt's first choice has scored the prompt
    bool has_finished = false;
    Usage usage;
  };

  /// Runs `step` on the strand, unless the completion has ended. Every method below runs there.
  void post(std::function<void()> step) {
    const std::lock_guard lock(strand_mutex_);
    if (!strand_) return;
    asio::post(*strand_, [self = shared_from_this(), step = std::move(step)] {
      if (!self->strand_) return;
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
    for (int i = 0; i < request_->choice_count(); ++i) {
      const auto listener = [this, self = shared_from_this(), i](GenerationUpdate update) {
        post([this, i, update = std::move(update)]() mutable { on_update(i, std::move(update)); });
      };
      choices_[i].running = owner_.meter_.submit(request_->generation_for(i), listener);
    }
  }

  void on_update(int index, GenerationUpdate update) {
    if (!choices_[index].running) return;  // it was under way when a stop string ended the choice
    if (update.finish != FinishReason::none) choices_[index].running.reset();
    if (update.finish == FinishReason::error) return fail({update.is_unavailable ? 503 : 500, update.error});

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

  void advance(int index, GenerationUpdate update) {
    Choice& choice = choices_[index];
    if (choice.has_finished) return;
    choice.usage.cached_tokens = update.cached_tokens;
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

  void count_held_bytes() {
    const std::int64_t bytes = writer_->held_bytes();
    if (std::exchange(held_bytes_, bytes) == bytes) return;
    if (bytes > request_->limits.reply_bytes) throw request_->reply_too_large();
    owner_.set_reply_bytes(shared_from_this(), bytes);
  }

  Usage total_usage() const {
    Usage total;
    for (int i = 0; i < request_->choice_count(); ++i) {
      const Usage& usage = choices_[i].usage;
      total.completion_tokens += usage.completion_tokens;
      total.reasoning_tokens += usage.reasoning_tokens;
      if (i % request_->choices_per_prompt != 0) continue;  // a prompt counts once
      total.prompt_tokens += usage.prompt_tokens;
      total.cached_tokens += usage.cached_tokens;
    }
    return total;
  }

  // Both of these call `end` first, so that a client which asks again at once finds its place free.
  void succeed() {
    end();
    if (!request_->stream) return responder_->send({.body = writer_->finish_whole(total_usage())});
    send_events(writer_->finish_stream(total_usage()));
    responder_->close_stream();
  }

  void fail(const ApiError& error) {
    end();
    if (!has_opened_stream_) {
      writer_.reset();  // frees the reply so far
      return responder_->send(dialect_.error_response(error));
    }
    send_events(writer_->fail_stream(error));
    responder_->close_stream();
  }

  void end() {
    {
      const std::scoped_lock lock(owner_.mutex_, strand_mutex_);
      strand_.reset();
      owner_.remove(shared_from_this());
    }
    for (Choice& choice : choices_) cancel(choice, Outcome::abort);
  }

  void cancel(Choice& choice, Outcome outcome) {
    if (const auto id = std::exchange(choice.running, std::nullopt)) owner_.meter_.cancel(*id, outcome);
  }

  // The status waits for the first event, so that a request which fails before it gets a status that says so.
  void send_events(ReplyWriter::Events events) {
    for (http::Cord& event : events) {
      if (!std::exchange(has_opened_stream_, true)) responder_->open_stream();
      responder_->write_stream(std::move(event));
    }
  }

  Completions& owner_;
  std::shared_ptr<http::Responder> responder_;
  const Dialect& dialect_;
  std::shared_ptr<const CompletionRequest> request_;
  std::unique_ptr<ReplyWriter> writer_;
  std::mutex strand_mutex_;
  std::optional<asio::strand<asio::thread_pool::executor_type>> strand_;  // until it ends
  int unfinished_;
  std::vector<Choice> choices_;
  std::vector<std::int64_t> missing_scores_;  // for each prompt
  std::int64_t held_bytes_ = 0;
  bool has_opened_stream_ = false;
};

Completions::Completions(monitor::RequestMeter& meter, const CompletionLimits& limits)
    : meter_(meter), limits_(limits), threads_(std::make_unique<Threads>()) {}

Completions::~Completions() = default;

bool Completions::is_full() const {
  const std::lock_guard lock(mutex_);
  return total_.choices >= limits_.open_choices;
}

ApiError Completions::queue_is_full() const {
  return {503,
          fmt::format("the server's queue of {} is full; try again shortly, or raise --max-num-queued-reqs",
                      limits_.open_choices),
          Fault::overloaded};
}

void Completions::start(const Call& call, std::shared_ptr<const CompletionRequest> request,
                        std::unique_ptr<ReplyWriter> writer) {
  std::make_shared<Completion>(*this, call, std::move(request), std::move(writer))->start();
}

void Completions::stop(const ApiError& error) {
  std::unique_lock lock(mutex_);
  for (const auto& [completion, share] : open_) completion->interrupt(error);
  lock.unlock();
  threads_->pool.join();
}

void Completions::admit(const std::shared_ptr<Completion>& completion, const CompletionRequest& request) {
  const Share share{request.choice_count(), prompt_bytes_of(request)};
  if (share.prompt_bytes > kMaxPromptBytes) {
    throw invalid_parameter(request.names.choices_per_prompt,
                            "copies of the prompts take more than " + format_byte_size(kMaxPromptBytes));
  }
  const std::lock_guard lock(mutex_);
  if (total_.choices + share.choices > limits_.open_choices) throw queue_is_full();
  if (total_.prompt_bytes + share.prompt_bytes > kMaxPromptBytes) {
    throw ApiError(503, "the server holds too many long prompts; try again shortly", Fault::overloaded);
  }
  total_.choices += share.choices;
  total_.prompt_bytes += share.prompt_bytes;
  open_.emplace(completion, share);
}

void Completions::set_reply_bytes(const std::shared_ptr<Completion>& completion, std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto entry = open_.find(completion);
  if (entry == open_.end()) return;
  total_.reply_bytes += bytes - std::exchange(entry->second.reply_bytes, bytes);
  if (total_.reply_bytes <= limits_.all_reply_bytes) return;
  const auto largest =
      std::ranges::max_element(open_, {}, [](const auto& each) { return each.second.reply_bytes; })->first;
  remove(largest);
  largest->interrupt({503, "the server holds too many large replies; stream this one, or try again shortly",
                      Fault::overloaded});
}

void Completions::remove(const std::shared_ptr<Completion>& completion) {
  if (const auto node = open_.extract(completion)) {
    total_.choices -= node.mapped().choices;
    total_.prompt_bytes -= node.mapped().prompt_bytes;
    total_.reply_bytes -= node.mapped().reply_bytes;
  }
}

}  // namespace cleave::core

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "server/core/completions.hpp"

namespace cleave::core {

/// One request from submission to the end of its response. The engine's listeners keep it alive, even past
/// the server, so once it has ended it touches nothing of the server's.
class Completions::Completion : public std::enable_shared_from_this<Completion> {
 public:
  Completion(Completions& owner, const Call& call, std::shared_ptr<const CompletionRequest> request,
             std::unique_ptr<ReplyWriter> writer);

  /// `prompt_bytes` is the size of what its choices submit.
  void start(std::int64_t prompt_bytes);
  void interrupt(const ApiError& error);

 private:
  struct Choice {
    ChoiceDecoder decoder;
    std::optional<RequestId> running;
    std::vector<GenerationUpdate> deferred;  // until its prompt's first choice has scored the prompt
    bool has_finished = false;
    Usage usage;
  };

  /// Makes a step for the strand, in which an exception fails the request.
  Strand::Step guarded(std::function<void()> step);

  // These run on the strand.
  void submit();
  void on_update(int index, GenerationUpdate update);
  void advance(int index, GenerationUpdate update);
  void write_delta(int index, GenerationUpdate update);
  void count_held_bytes();
  Usage total_usage() const;
  void succeed();
  void fail(const ApiError& error);
  void end(int status);
  void cancel(Choice& choice, monitor::Outcome outcome);
  void send_events(ReplyWriter::Events events);
  void keep_alive();

  Completions& owner_;
  std::shared_ptr<http::Responder> responder_;
  const Dialect& dialect_;
  std::shared_ptr<const CompletionRequest> request_;
  std::unique_ptr<ReplyWriter> writer_;
  std::shared_ptr<Strand> strand_;
  monitor::LogEntry log_entry_;
  std::optional<Clock::time_point> began_;
  std::optional<Clock::time_point> first_token_;
  Clock::time_point last_event_;
  int unfinished_;
  std::vector<Choice> choices_;
  std::vector<std::int64_t> missing_scores_;  // for each prompt
  std::int64_t echo_bytes_ = 0;
  std::int64_t held_bytes_ = 0;
  bool has_opened_stream_ = false;
  bool has_ended_ = false;
};

}  // namespace cleave::core

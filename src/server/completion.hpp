#pragma once

#include <memory>

#include "engine/engine.hpp"
#include "server/api_error.hpp"
#include "server/completion_request.hpp"
#include "server/http.hpp"
#include "server/monitor/request_meter.hpp"
#include "server/open_completions.hpp"
#include "server/task_queue.hpp"

namespace cleave::server {

/// The completion requests under way, and the threads that turn their tokens into responses.
class Completions {
 public:
  Completions(const ServedModel& model, RequestMeter& meter, const CompletionLimits& limits);

  /// Lets a request be refused before it is read.
  bool is_full() const;
  ApiError queue_is_full() const;

  /// Submits the request's choices, and answers as their tokens come. A client that leaves cancels them.
  /// Throws if there is no room for them.
  void start(CompletionRequest request, std::shared_ptr<HttpReply> reply);
  /// Passes on what the engine has already said, then ends every request with `error`. From then on the
  /// engine's listeners do nothing. No call to `start` may overlap or follow it.
  void stop(const ApiError& error);

 private:
  const ServedModel& model_;
  RequestMeter& meter_;
  std::shared_ptr<TaskQueue> writers_;
  std::shared_ptr<OpenCompletions> open_;
};

}  // namespace cleave::server

#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "server/core/adapter.hpp"
#include "server/core/completion_request.hpp"
#include "server/core/workers.hpp"
#include "server/monitor/monitor.hpp"

namespace cleave::core {

/// The completions that run or wait, the limits on them, and the threads that turn their tokens into
/// responses. Thread-safe.
class Completions {
 public:
  Completions(monitor::Monitor& monitor, const CompletionLimits& limits);

  const CompletionLimits& limits() const { return limits_; }
  /// Lets a request be refused before it is read.
  bool is_full() const;
  ApiError queue_is_full() const;

  /// Submits the request's choices, and answers as their tokens come. A client that leaves cancels them.
  /// Throws a 503 if there is no room for them now, and a 400 if there never will be.
  void start(const Call& call, const std::shared_ptr<const CompletionRequest>& request,
             std::unique_ptr<ReplyWriter> writer);
  /// Passes on what the engine has already said, then ends every request with `error`. From then on the
  /// engine's listeners do nothing. No call to `start` may overlap or follow it.
  void stop(const ApiError& error);

 private:
  class Completion;
  struct Share {
    int choices = 0;
    std::int64_t prompt_bytes = 0;
    std::int64_t reply_bytes = 0;
  };

  void admit(const std::shared_ptr<Completion>& completion, const Share& share);
  /// If all replies together are then past their limit, it ends the largest.
  void set_reply_bytes(const std::shared_ptr<Completion>& completion, std::int64_t bytes);
  void remove(const std::shared_ptr<Completion>& completion);
  void remove_locked(const std::shared_ptr<Completion>& completion);

  monitor::Monitor& monitor_;
  CompletionLimits limits_;
  mutable std::mutex mutex_;
  std::unordered_map<std::shared_ptr<Completion>, Share> open_;
  Share total_;
  Workers writers_;
};

}  // namespace cleave::core

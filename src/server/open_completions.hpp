#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "server/api_error.hpp"
#include "server/completion_request.hpp"

namespace cleave::server {

class Completion;

/// The completions that run or wait, and the limits on them. Thread-safe.
class OpenCompletions {
 public:
  explicit OpenCompletions(const CompletionLimits& limits) : limits_(limits) {}

  const CompletionLimits& limits() const { return limits_; }

  /// Throws a 503 if there is no room now, and a 400 if there never will be.
  void add(const std::shared_ptr<Completion>& completion, const CompletionRequest& request);
  /// If all replies together are now past their limit, removes the largest and returns it, to be ended.
  std::shared_ptr<Completion> set_reply_bytes(const Completion* completion, std::int64_t bytes);
  void remove(const Completion* completion);
  std::vector<std::shared_ptr<Completion>> all() const;

  bool is_full() const;
  ApiError queue_is_full() const;

 private:
  struct Entry {
    std::weak_ptr<Completion> completion;
    int choices = 0;
    std::int64_t bytes = 0;
    std::int64_t reply_bytes = 0;
  };

  void forget(const Completion* completion);

  CompletionLimits limits_;
  mutable std::mutex mutex_;
  std::unordered_map<const Completion*, Entry> entries_;
  int choices_ = 0;
  std::int64_t bytes_ = 0;
  std::int64_t reply_bytes_ = 0;
};

}  // namespace cleave::server

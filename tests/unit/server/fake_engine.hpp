#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <set>
#include <stdexcept>
#include <utility>
#include <vector>

#include "engine/engine.hpp"

namespace cleave::server {

/// Answers with a script of tokens, or holds each request until the test speaks for it.
class FakeEngine : public Engine {
 public:
  static constexpr EngineLimits kLimits{.vocab_size = 280, .max_model_len = 64};
  static constexpr float kLogprob = -0.1F;
  static constexpr TokenId kFirstAlternative = 130;

  EngineLimits limits() const override {
    if (!takes_requests()) throw std::logic_error("the limits were read before the engine was ready");
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !stalled_; });
    return {.vocab_size = kLimits.vocab_size, .max_model_len = max_model_len};
  }
  bool is_ready() const override { return ready; }
  bool takes_requests() const override { return ready || recovering; }
  std::string awaited() const override { return ready ? "" : "ffn rank 1 to load"; }
  std::vector<RankStatus> ranks() const override {
    return {
        {.role = "ffn", .index = 1, .state = "loading", .restarts = 2, .last_loss = "it was killed"},
        {.role = "attention", .state = "ready", .activity = {.busy_seconds = 1.5, .running_requests = 3}}};
  }

  RequestId submit(const GenerationRequest& request, Listener listener) override {
    std::unique_lock lock(mutex_);
    const RequestId id = std::ssize(submissions_);
    submissions_.emplace_back(request, listener);
    changed_.notify_all();
    const auto script = script_;
    lock.unlock();
    if (script) play(*script, request, listener);
    return id;
  }

  void cancel(RequestId id) override {
    const std::lock_guard lock(mutex_);
    cancelled_.insert(id);
    changed_.notify_all();
  }

  /// Every later request gets these tokens, up to its limit or a stop token. If they run out, it fails.
  void set_script(std::vector<TokenId> tokens) {
    const std::lock_guard lock(mutex_);
    script_ = std::move(tokens);
  }

  /// Holds up every request that is being read, as a huge prompt would.
  void stall_readers(bool stalled) {
    const std::lock_guard lock(mutex_);
    stalled_ = stalled;
    changed_.notify_all();
  }

  // These wait for the request to arrive.
  GenerationRequest request(RequestId id) { return submission(id).first; }
  void emit(RequestId id, GenerationUpdate update) { submission(id).second(std::move(update)); }

  bool is_soon_cancelled(RequestId id) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, kPatience, [&] { return cancelled_.contains(id); });
  }

  std::size_t request_count() const {
    const std::lock_guard lock(mutex_);
    return submissions_.size();
  }

  std::atomic<int> max_model_len = kLimits.max_model_len;
  std::atomic<bool> ready = true;
  std::atomic<bool> recovering = false;

 private:
  static constexpr std::chrono::seconds kPatience{60};

  std::pair<GenerationRequest, Listener> submission(RequestId id) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kPatience, [&] { return id < std::ssize(submissions_); });
    return submissions_.at(id);
  }

  static ScoredToken score(TokenId id, const GenerationRequest& request) {
    ScoredToken token{id, kLogprob};
    for (int i = 0; i < request.logprobs.value_or(0); ++i)
      token.top.push_back({kFirstAlternative + i, -1.F - i});
    return token;
  }

  static void play(const std::vector<TokenId>& script, const GenerationRequest& request,
                   const Listener& listener) {
    listener({.prefilled_tokens = 0});
    for (std::size_t i = 1; request.score_prompt && i < request.prompt.size(); ++i) {
      listener({.prompt = {score(request.prompt[i], request)}});
    }
    if (request.max_tokens == 0) return listener({.finish = FinishReason::length});
    int count = 0;
    for (const TokenId id : script) {
      FinishReason finish = ++count == request.max_tokens ? FinishReason::length : FinishReason::none;
      if (std::ranges::count(request.stop_tokens, id) > 0) finish = FinishReason::stop;
      listener({.tokens = {score(id, request)}, .finish = finish});
      if (finish != FinishReason::none) return;
    }
    listener({.finish = FinishReason::error, .error = "the script ran out"});
  }

  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::optional<std::vector<TokenId>> script_;
  bool stalled_ = false;
  std::vector<std::pair<GenerationRequest, Listener>> submissions_;
  std::set<RequestId> cancelled_;
};

}  // namespace cleave::server

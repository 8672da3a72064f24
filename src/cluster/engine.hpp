#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "ranks/generation.hpp"

namespace cleave {

struct EngineLimits {
  int vocab_size = 0;
  int max_model_len = 0;  // prompt and reply together
};

struct RankStatus {
  std::string role;  // "attention" or "ffn"
  int index = 0;
  std::string host;
  int pid = 0;
  std::string state;  // "loading", "ready" or "failed"
  std::vector<std::string> transports;
  int threads = 0;
  std::string isa;
  // Of an attention rank.
  std::int64_t requests = 0;  // ever routed to it
  std::int64_t queued_tokens = 0;
};

/// Token ids in, token ids out: all that the API and the commands know of the ranks. Thread-safe.
class Engine {
 public:
  /// Runs on the engine's thread, so it must not block. The last update has a finish reason.
  using Listener = std::function<void(GenerationUpdate)>;

  virtual ~Engine() = default;

  virtual EngineLimits limits() const = 0;
  virtual bool is_ready() const = 0;
  virtual std::vector<RankStatus> ranks() const = 0;

  /// The request must be within `limits()`. If the engine has failed, so does the request, by its listener.
  virtual RequestId submit(const GenerationRequest& request, Listener listener) = 0;
  /// Frees the request's place. Its listener may still hear one update that was under way.
  virtual void cancel(RequestId id) = 0;
};

}  // namespace cleave

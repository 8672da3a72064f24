#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "cluster/engine.hpp"

namespace cleave {

/// The requests under way: who hears of each, which replica has it, and how much work that replica has
/// queued.
class OpenRequests {
 public:
  using Listener = std::shared_ptr<const Engine::Listener>;

  struct Load {
    std::int64_t queued_tokens = 0;
    std::int64_t requests = 0;  // ever given to it
  };

  explicit OpenRequests(int replicas) : loads_(replicas) {}

  Load load(int replica) const { return loads_[replica]; }

  /// Gives the request to the replica with the least queued work, and returns that replica.
  int open(RequestId id, const GenerationRequest& request, Engine::Listener listener);
  /// Takes note of an update, and returns who should hear it: nobody, if the request was closed meanwhile.
  Listener advance(RequestId id, const GenerationUpdate& update);
  /// The replica that had it, if it was open.
  std::optional<int> close(RequestId id);
  std::vector<Listener> close_all();

 private:
  struct Request {
    Listener listener;
    int replica = 0;
    int prompt_tokens = 0;  // until the first token of the reply comes
    int reply_tokens = 0;   // the most that can still come

    std::int64_t queued_tokens() const;
  };

  std::map<RequestId, Request> requests_;
  std::vector<Load> loads_;
};

}  // namespace cleave

#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/engine.hpp"

namespace cleave::host {

/// Makes batches take turns. A replica serves requests roughly in the order of their arrival, so the part of
/// a batch that could only wait there is held here instead, where a newcomer passes it.
class BatchQueue {
 public:
  using Released = std::vector<std::pair<RequestId, Engine::Submission>>;

  /// `places` is the number of requests that all replicas together run at once.
  explicit BatchQueue(std::int64_t places) : places_(places) {}

  /// The requests get the ids from `first` on.
  void add(RequestId first, std::vector<Engine::Submission> batch);
  /// Forgets a request, whether it is held or released. An unknown id is ignored.
  void remove(RequestId id);
  /// The requests whose turn has come. Large ones come a few at a time, so that the caller's loop can pass on
  /// other requests' tokens in between; call it until it returns none.
  Released release();
  Released take_all();

  int held() const { return held_count_; }

 private:
  struct Batch {
    std::map<RequestId, Engine::Submission> held;
    std::int64_t size = 0;
    std::int64_t released = 0;  // and not yet removed
  };

  bool may_release(const Batch& batch) const;

  std::int64_t places_;
  std::map<RequestId, Batch> batches_;                 // by their first id, while they have a held request
  std::unordered_map<RequestId, RequestId> released_;  // with the first id of its batch
  int held_count_ = 0;
};

}  // namespace cleave::host

#pragma once

#include "cuda/queue.hpp"

namespace cleave::cuda {

/// Writes rows to their holders. A kernel that wrote to a link's pinned window would have to be waited for,
/// so a small batch of rows is fetched along with its routes, and the host writes those.
class Dispatcher {
 public:
  static constexpr std::int64_t kMaxFetchedBytes = kMiB / 2;  // which take as long to copy as a wait does

  explicit Dispatcher(Queue& queue) : queue_(queue) {}

  void await_routes(Tensor rows, DType dtype, bool hadamard);
  void dispatch(const DispatchArgs& args);

 private:
  /// Rows that the host has a copy of, for as long as no other work is queued.
  struct Fetched {
    Tensor source, copy;
    std::int64_t operations = 0;
  };

  Queue& queue_;
  Buffer pinned_;
  Fetched fetched_;
};

void combine(Queue& queue, const CombineArgs& args);

}  // namespace cleave::cuda

#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "ranks/request_state.hpp"
#include "tensor/device.hpp"

namespace cleave::ranks {

using Requests = std::map<RequestId, RequestState>;
using RequestUpdates = std::vector<std::pair<RequestId, GenerationUpdate>>;

/// Gives rows of logits to their requests: on the Device if it can sample them all, and else on the host.
class BatchSampler {
 public:
  /// `dtype` is only for the advice after an overflow.
  BatchSampler(Device& device, DType dtype) : device_(device), dtype_(dtype) {}

  /// `owners` has the request of each row. A request's rows are consecutive, even across calls, and make one
  /// entry of `updates`. Those after a rejected draft token are left unused.
  void sample(Tensor logits, std::span<const RequestId> owners, Requests& requests, RequestUpdates& updates);

 private:
  struct Share {
    RequestState* request = nullptr;
    std::size_t update = 0;  // its index
    int first_row = 0;
    int rows = 0;
  };

  /// False if the host needs the whole rows.
  bool sample_on_device(Tensor logits, std::span<const Share> shares, RequestUpdates& updates);
  void sample_on_host(Tensor logits, std::span<const Share> shares, RequestUpdates& updates);

  Device& device_;
  DType dtype_;
  std::vector<float> host_logits_;
};

}  // namespace cleave::ranks

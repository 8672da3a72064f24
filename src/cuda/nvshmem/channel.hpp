#pragma once

#include "cuda/nvshmem/window.hpp"

namespace cleave::cuda {

struct NvshmemRoute {
  int peer = 0;
  int own_region = 0;
  int peer_region = 0;  // the one that it has for us
};

/// Rows go from GPU to GPU, behind the queue's kernels, and publishing waits for neither.
std::shared_ptr<transport::Channel> open_nvshmem_channel(std::shared_ptr<SymmetricWindow> window,
                                                         std::shared_ptr<Queue> queue, NvshmemRoute route);

}  // namespace cleave::cuda

#pragma once

#include <string>

#include "channel/tested_transport.hpp"
#include "cuda/backend.hpp"

namespace cleave {

/// Why no GPU can be used here, or empty.
const std::string& gpu_obstacle();
/// Why NVSHMEM cannot, or empty.
std::string nvshmem_obstacle();

/// Both ends in this process, which is the group's only member.
transport::Ends nvshmem_link(std::shared_ptr<cuda::Queue> near, std::shared_ptr<cuda::Queue> far,
                             std::int64_t slot_bytes);

}  // namespace cleave

#pragma once

#include <memory>

#include "cuda/queue.hpp"
#include "transport/channel.hpp"

namespace cleave::cuda {

/// Pins the slots of a channel in the host's memory, where kernels then read and write them. A slot is
/// published once the queue has finished.
std::shared_ptr<transport::Channel> pin_channel(std::shared_ptr<Queue> queue,
                                                std::shared_ptr<transport::Channel> channel);

}  // namespace cleave::cuda

#pragma once

#include <functional>
#include <memory>

#include "protocol/messages.hpp"
#include "tensor/device.hpp"

namespace cleave::worker {

/// What a rank's process computes on.
struct RankHardware {
  std::unique_ptr<Device> device;
  /// Pins a channel's host memory so that the Device can access it. Empty if the Device needs no pinning.
  std::function<std::shared_ptr<transport::Channel>(std::shared_ptr<transport::Channel>)> pin;
  std::unique_ptr<transport::Fabric> fabric;  // if it is assigned to one
};

using HardwareFactory = std::function<RankHardware(const protocol::Assignment&)>;

}  // namespace cleave::worker

#pragma once

#include "tensor/tensor.hpp"
#include "transport/channel.hpp"

namespace cleave::exchange {

/// Rows that lie in one of the channel's slots, as the rank's Device sees them.
inline Tensor on_device(Tensor rows, const transport::Channel& channel) {
  rows.data = channel.device_address(rows.data);
  return rows;
}

}  // namespace cleave::exchange

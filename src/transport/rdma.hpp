#pragma once

#include <string>
#include <vector>

namespace cleave::transport {

/// As UCX names them: "mlx5_0:1".
std::vector<std::string> active_rdma_ports();

/// RDMA locks its buffers in memory, and UCX 1.13 aborts where it cannot. So this lifts the process's limit
/// as far as it may, and names in the log any that is left.
void raise_locked_memory_limit();

}  // namespace cleave::transport

#pragma once

#include <string>
#include <vector>

namespace cleave::transport {

/// This host's active RDMA ports, as UCX names them: "mlx5_0:1".
std::vector<std::string> active_rdma_ports();

/// RDMA locks its buffers in memory, and UCX 1.13 aborts if it cannot. So this raises RLIMIT_MEMLOCK as far
/// as allowed, and logs a warning if a limit remains.
void raise_locked_memory_limit();

}  // namespace cleave::transport

#include "transport/rdma.hpp"

#include <filesystem>
#include <fstream>

#include <sys/resource.h>

#include "base/byte_size.hpp"
#include "base/log.hpp"

namespace cleave::transport {

std::vector<std::string> active_rdma_ports() {
  namespace fs = std::filesystem;
  std::vector<std::string> ports;
  std::error_code absent;
  for (const fs::path& device : fs::directory_iterator("/sys/class/infiniband", absent)) {
    for (const fs::path& port : fs::directory_iterator(device / "ports", absent)) {
      std::string state;
      std::getline(std::ifstream(port / "state"), state);
      if (state.ends_with(" ACTIVE"))
        ports.push_back(device.filename().string() + ":" + port.filename().string());
    }
  }
  return ports;
}

void raise_locked_memory_limit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  if (::setrlimit(RLIMIT_MEMLOCK, &limit) == 0) return;
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_MEMLOCK, &limit);
  log::warning(
      "RDMA locks its buffers in memory, and the hard limit here is {}; if a rank aborts or a link "
      "fails, set `ulimit -l unlimited` or systemd's LimitMEMLOCK=infinity, or use --transport auto",
      format_byte_size(static_cast<std::int64_t>(limit.rlim_max)));
}

}  // namespace cleave::transport

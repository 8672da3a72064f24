#include "channel/tested_transport.hpp"

namespace cleave::transport {

std::vector<TestedTransport> transports_to_test() {
  return {{"shm", shared_memory_link, 20000}, {"tls", tls_link, 4000}, {"ucx", ucx_link, 4000}};
}

}  // namespace cleave::transport

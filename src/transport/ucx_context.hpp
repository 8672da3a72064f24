#pragma once

#include <memory>
#include <string>

#include "transport/ucx_library.hpp"

namespace cleave::transport {

using UcxContext = std::unique_ptr<ucp_context, void (*)(ucp_context_h)>;

/// UCX set up for the RDMA ports of this host and for TCP on the interface of `local_ip`. A setting whose
/// `UCX_*` variable is set is left as the user has it.
UcxContext make_ucx_context(const std::string& local_ip);

}  // namespace cleave::transport

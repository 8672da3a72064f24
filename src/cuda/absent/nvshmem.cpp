#include "base/error.hpp"
#include "cuda/backend.hpp"

namespace cleave::cuda {
namespace {

Error no_nvshmem() {
  return Error(
      "--transport is nvshmem, but this cleave was built without NVSHMEM; use --transport auto, or build "
      "with CUDA and with NVSHMEM_HOME set to NVSHMEM's folder");
}

}  // namespace

void require_nvshmem() { throw no_nvshmem(); }
void configure_nvshmem(const transport::FabricMember& /*membership*/) { throw no_nvshmem(); }

// NOLINTNEXTLINE(performance-unnecessary-value-param): the real one keeps it
std::unique_ptr<transport::Fabric> make_nvshmem_fabric(const Gpu&, transport::FabricMember) {
  throw no_nvshmem();
}

}  // namespace cleave::cuda

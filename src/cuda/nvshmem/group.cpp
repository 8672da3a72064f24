#include "cuda/nvshmem/group.hpp"

#include <cstdlib>
#include <cstring>

#include <nvshmem_host.h>

#include "cuda/status.hpp"

namespace cleave::cuda {
namespace {

void check_nvshmem(int status, std::string_view action) {
  if (status != 0)
    throw Error("NVSHMEM cannot {} (status {}); NVSHMEM_DEBUG=INFO makes it say why", action, status);
}

/// `exit` destroys the calling thread's own objects before it does anything else, and so ends up here.
struct ExitWatch {
  const char* action = nullptr;
  const transport::Fabric::OnExit* on_exit = nullptr;

  ~ExitWatch() {
    if (action == nullptr) return;
    std::size_t bytes = 0;
    const cudaError_t status = cudaMemGetInfo(&bytes, &bytes);  // meets a sticky error, and never waits
    const char* why = status != cudaSuccess ? cudaGetErrorString(status) : "its own message is in the log";
    if (*on_exit) (*on_exit)(fmt::format("NVSHMEM cannot {}: {}", action, why));
    std::_Exit(EXIT_FAILURE);  // the rest of `exit` would destroy what other threads still use
  }
};

}  // namespace

std::string NvshmemGroup::make_id() {
  nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
  check_nvshmem(nvshmemx_get_uniqueid(&id), "make a group");
  return {reinterpret_cast<const char*>(&id), sizeof id};
}

NvshmemGroup::NvshmemGroup(const std::string& id, int member, int members, transport::Fabric::OnExit on_exit)
    : on_exit_(std::move(on_exit)) {
  nvshmemx_uniqueid_t unique_id;
  if (id.size() != sizeof unique_id) throw Error("the NVSHMEM group's id is malformed");
  std::memcpy(&unique_id, id.data(), sizeof unique_id);
  nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
  check_nvshmem(nvshmemx_set_attr_uniqueid_args(member, members, &unique_id, &attributes),
                "take the group's id");
  // No kernel of ours calls NVSHMEM, so its host library is enough.
  int status = 0;
  call("join the group",
       [&] { status = nvshmemx_hostlib_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes); });
  check_nvshmem(status, "join the group");
  // That call hides a failure of its second half, and the next one would end the process.
  if (nvshmemx_init_status() < NVSHMEM_STATUS_IS_INITIALIZED) {
    throw Error(
        "NVSHMEM cannot connect the GPUs, which need access to each other's memory or InfiniBand; use "
        "--transport auto");
  }
}

void NvshmemGroup::call(const char* action, const std::function<void()>& calls) {
  thread_local ExitWatch watch;
  const std::lock_guard lock(mutex_);
  watch.action = action;
  watch.on_exit = &on_exit_;
  const std::unique_ptr<ExitWatch, void (*)(ExitWatch*)> disarm(
      &watch, [](ExitWatch* armed) { armed->action = nullptr; });
  calls();
}

}  // namespace cleave::cuda

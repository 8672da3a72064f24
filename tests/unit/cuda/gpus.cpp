#include "cuda/gpus.hpp"

#include "cuda/nvshmem/channel.hpp"
#include "cuda/pinned_channel.hpp"
#include "device/device_fixture.hpp"

namespace cleave {
namespace {

template <typename Check>
std::string failure_of(const Check& check) {
  try {
    check();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

std::shared_ptr<cuda::Queue> new_queue() { return std::make_shared<cuda::Queue>(0); }

transport::Ends pinned_link(std::int64_t slot_bytes) {
  const auto [near, far] = transport::shared_memory_link(slot_bytes);
  return {cuda::pin_channel(new_queue(), near), far};
}

}  // namespace

const std::string& gpu_obstacle() {
  static const std::string obstacle = failure_of(cuda::survey_gpus);
  return obstacle;
}

std::string nvshmem_obstacle() {
  return gpu_obstacle().empty() ? failure_of(cuda::require_nvshmem) : gpu_obstacle();
}

#ifdef CLEAVE_HAS_NVSHMEM
transport::Ends nvshmem_link(std::shared_ptr<cuda::Queue> near, std::shared_ptr<cuda::Queue> far,
                             std::int64_t slot_bytes) {
  static const auto group = [] {
    cuda::configure_nvshmem({.members = 2, .window_bytes = 128 * kMiB});
    return std::make_shared<cuda::NvshmemGroup>(cuda::NvshmemGroup::make_id(), 0, 1);
  }();
  const auto window = std::make_shared<cuda::SymmetricWindow>(
      group, 0, 2, transport::slot_bytes_in(transport::window_bytes_for(slot_bytes)));
  return {cuda::open_nvshmem_channel(window, std::move(near), {0, 0, 1}),
          cuda::open_nvshmem_channel(window, std::move(far), {0, 1, 0})};
}
#else
transport::Ends nvshmem_link(std::shared_ptr<cuda::Queue>, std::shared_ptr<cuda::Queue>, std::int64_t) {
  throw Error("{}", nvshmem_obstacle());
}
#endif

std::vector<TestedDevice> devices_to_test() {
  return {{"cuda", [](int threads) { return cuda::open_gpu({.threads = threads}); }, gpu_obstacle(),
           /*has_same_bits=*/false}};
}

std::vector<transport::TestedTransport> transport::transports_to_test() {
  const auto over_nvshmem = [](std::int64_t slot_bytes) {
    return nvshmem_link(new_queue(), new_queue(), slot_bytes);
  };
  return {{"shm", pinned_link, 4000, gpu_obstacle()}, {"nvshmem", over_nvshmem, 2000, nvshmem_obstacle()}};
}

}  // namespace cleave

#include <csignal>

#include <fmt/format.h>

#include "base/strings.hpp"
#include "cuda/backend.hpp"
#include "cuda/status.hpp"

namespace cleave::cuda {
namespace {

/// The driver starts threads, which must not be the ones that a signal is delivered to.
class SignalsHeld {
 public:
  SignalsHeld() {
    sigset_t held;
    ::sigemptyset(&held);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) ::sigaddset(&held, signal);
    ::pthread_sigmask(SIG_BLOCK, &held, &before_);
  }
  SignalsHeld(const SignalsHeld&) = delete;
  ~SignalsHeld() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

GpuFacts survey_gpu(int index) {
  constexpr int kAmpere = 8;
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), fmt::format("describe GPU {}", index));
  if (properties.major < kAmpere) {
    throw Error(
        "GPU {} ({}) has compute capability {}.{}, and 8.0 is the least; leave it out of "
        "CUDA_VISIBLE_DEVICES",
        index, static_cast<const char*>(properties.name), properties.major, properties.minor);
  }
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  const std::string use = fmt::format("use GPU {}, which CUDA_VISIBLE_DEVICES can leave out", index);
  check(cudaSetDevice(index), use);
  check(cudaMemGetInfo(&free_bytes, &total_bytes), use);
  check(cudaDeviceReset(), fmt::format("let go of GPU {}", index));  // our context's memory is for a rank's

  return {to_hex({properties.uuid.bytes, sizeof properties.uuid.bytes}),
          static_cast<std::int64_t>(free_bytes)};
}

}  // namespace

std::vector<GpuFacts> survey_gpus() {
  const SignalsHeld held;
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) {
    throw Error(
        "no NVIDIA GPU can be used here (CUDA says: {}); check nvidia-smi and CUDA_VISIBLE_DEVICES, or use "
        "--device cpu",
        cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status));
  }
  std::vector<GpuFacts> gpus(count);
  for (int index = 0; index < count; ++index) gpus[index] = survey_gpu(index);
  return gpus;
}

}  // namespace cleave::cuda

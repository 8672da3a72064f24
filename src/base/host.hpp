#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

// What this process may use of its machine. `root` stands for "/", so that tests can lay out another machine.
namespace cleave::inline base {

/// The smaller of the affinity mask and the cgroup's quota: spinning past a quota stalls every thread.
int usable_cores(const std::filesystem::path& root = "/");

/// What can be taken without swapping, within the limits of our cgroup and of all above it.
std::int64_t available_memory_bytes(const std::filesystem::path& root = "/");

/// The most that a live process has had resident.
std::int64_t peak_memory_bytes(int pid);

std::string host_name();

struct GpuFacts {
  std::string id;  // the same for every process that sees it
  std::int64_t free_bytes = 0;
};

}  // namespace cleave::inline base

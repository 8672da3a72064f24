#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

// The resources that this process may use. `root` replaces "/", so that tests can fake /proc and /sys.
namespace cleave::inline base {

/// The physical cores in the affinity mask, within the cgroup's CPU quota: spinning past a quota throttles
/// all threads.
int usable_cores(const std::filesystem::path& root = "/");

/// The memory that can be allocated without swapping, within the limits of our cgroup and its ancestors.
std::int64_t available_memory_bytes(const std::filesystem::path& root = "/");

/// The peak resident set size (VmHWM) of a live process.
std::int64_t peak_memory_bytes(int pid);

std::string host_name();

struct GpuFacts {
  std::string id;  // the same for every process that sees it
  std::int64_t free_bytes = 0;
};

}  // namespace cleave::inline base

#include "base/host.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <optional>
#include <sstream>
#include <vector>

#include <sched.h>
#include <unistd.h>

#include "base/numa.hpp"

namespace cleave::inline base {
namespace {

namespace fs = std::filesystem;

/// The `skip + 1`th word of a file, if it is a number; "max" is not.
std::optional<std::int64_t> number_in(const fs::path& path, int skip = 0) {
  std::ifstream file(path);
  for (std::string word; skip > 0; --skip) file >> word;
  std::int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

/// The number on the line that starts with the word `key`.
std::optional<std::int64_t> field_in(const fs::path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    std::string word;
    std::int64_t number = 0;
    if (words >> word >> number && word == key) return number;
  }
  return std::nullopt;
}

/// The folders of our cgroup and its ancestors, in the v2 hierarchy and in v1's for `controller`.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, group);) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    folders.push_back(root / "sys/fs/cgroup" / (unified ? "" : controller));
    for (const fs::path& part : fs::path(group).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

/// A core's second hardware thread adds little, and more threads make every join longer. But where there is
/// just one core, that thread is all that can hide the memory's latency.
int cores_worth_a_thread() {
  const int cores = count_cores(usable_numa_nodes());
  cpu_set_t mask;
  return cores == 1 && ::sched_getaffinity(0, sizeof mask, &mask) == 0 ? std::min(CPU_COUNT(&mask), 2)
                                                                       : cores;
}

}  // namespace

int usable_cores(const fs::path& root) {
  std::int64_t cores = cores_worth_a_thread();
  const auto apply = [&](std::optional<std::int64_t> quota, std::optional<std::int64_t> period) {
    if (quota && period && *quota > 0 && *period > 0) cores = std::min(cores, *quota / *period);
  };
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    apply(number_in(folder / "cpu.max"), number_in(folder / "cpu.max", 1));
    apply(number_in(folder / "cpu.cfs_quota_us"), number_in(folder / "cpu.cfs_period_us"));
  }
  return static_cast<int>(std::max<std::int64_t>(cores, 1));
}

std::int64_t available_memory_bytes(const fs::path& root) {
  const auto free_kib = field_in(root / "proc/meminfo", "MemAvailable:");
  std::int64_t bytes = free_kib ? *free_kib * 1024 : std::numeric_limits<std::int64_t>::max();
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    // The page cache counts as used but is reclaimable, so only anonymous and shared memory is subtracted.
    const auto apply = [&](const char* limit_file, const char* anonymous, const char* shared) {
      const auto used = [&](const char* key) { return field_in(folder / "memory.stat", key).value_or(0); };
      if (const auto limit = number_in(folder / limit_file)) {
        bytes = std::min(bytes, *limit - used(anonymous) - used(shared));
      }
    };
    apply("memory.max", "anon", "shmem");
    apply("memory.high", "anon", "shmem");  // beyond it, the kernel swaps or slows us to a crawl
    apply("memory.limit_in_bytes", "total_rss", "total_shmem");
  }
  return std::max<std::int64_t>(bytes, 0);
}

std::int64_t peak_memory_bytes(int pid) {
  return field_in(fs::path("/proc") / std::to_string(pid) / "status", "VmHWM:").value_or(0) * 1024;
}

std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "localhost";
}

}  // namespace cleave::inline base

#include "base/host.hpp"

#include <thread>

#include <gtest/gtest.h>
#include <sched.h>

#include "base/byte_size.hpp"
#include "base/numa.hpp"
#include "base/temporary_folder.hpp"

namespace cleave {
namespace {

/// A machine with 8 GiB available, whose cgroup files each test lays out.
class Host : public testing::Test {
 protected:
  Host() {
    root_.write("proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 1024 kB\nMemAvailable:    8388608 kB\n");
  }

  void join(std::string_view cgroups) { root_.write("proc/self/cgroup", cgroups); }
  void set(const std::string& file, std::string_view text) { root_.write("sys/fs/cgroup/" + file, text); }
  int cores() const { return usable_cores(root_.path()); }
  std::int64_t memory() const { return available_memory_bytes(root_.path()); }

  /// The physical ones, but both hardware threads of a single core.
  static int allowed_cores() {
    cpu_set_t mask;
    expect(::sched_getaffinity(0, sizeof mask, &mask) == 0, "an affinity mask");
    return std::max(count_cores(usable_numa_nodes()), std::min(CPU_COUNT(&mask), 2));
  }

 private:
  TemporaryFolder root_;
};

class HostWithCores : public Host {
  void SetUp() override {
    if (allowed_cores() < 2) GTEST_SKIP() << "one core cannot show a limit";
  }
};

TEST_F(Host, HasTheWholeMachineWithoutCgroups) {
  EXPECT_EQ(cores(), allowed_cores());
  EXPECT_EQ(memory(), 8 * kGiB);
}

TEST_F(HostWithCores, KeepsToTheAffinityMask) {
  std::jthread([&] {
    cpu_set_t mask{};
    CPU_SET(::sched_getcpu(), &mask);
    ASSERT_EQ(::sched_setaffinity(0, sizeof mask, &mask), 0);
    EXPECT_EQ(cores(), 1);
  }).join();
}

TEST_F(HostWithCores, RoundsAVersion2QuotaDownToAtLeastOneCore) {
  join("0::/\n");
  for (const auto& [quota, expected] : {std::pair{"max 100000\n", allowed_cores()},
                                        {"10000 100000\n", 1},
                                        {"199999 100000\n", 1},
                                        {"100000 50000\n", 2},
                                        {"9000000000 1000\n", allowed_cores()},
                                        {"1 0\n", allowed_cores()},
                                        {"", allowed_cores()}}) {
    set("cpu.max", quota);
    EXPECT_EQ(cores(), expected) << quota;
  }
}

TEST_F(HostWithCores, TakesTheTightestQuotaAboveIt) {
  join("0::/pods/a:b/ours\n");
  set("pods/a:b/ours/cpu.max", "200000 100000\n");
  set("pods/other/cpu.max", "100000 100000\n");
  EXPECT_EQ(cores(), 2);
  set("pods/cpu.max", "100000 100000\n");
  EXPECT_EQ(cores(), 1);
}

TEST_F(HostWithCores, ReadsAVersion1QuotaFromItsOwnController) {
  join("5:cpuset:/pinned\n4:cpuacct,cpu:/job\n1:name=systemd:/pinned\n0::/\n");
  for (const std::string group : {"cpu/pinned", "cpu/job"}) {
    set(group + "/cpu.cfs_period_us", "100000\n");
    set(group + "/cpu.cfs_quota_us", "100000\n");
  }
  EXPECT_EQ(cores(), 1);
  set("cpu/job/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cores(), allowed_cores());
}

// Docker names the group as the host does, but mounts it as the root.
TEST_F(Host, FindsVersion1LimitsInsideAContainer) {
  join("9:memory:/docker/0123\n4:cpu,cpuacct:/docker/0123\n");
  set("cpu/cpu.cfs_period_us", "100000\n");
  set("cpu/cpu.cfs_quota_us", "100000\n");
  set("memory/memory.limit_in_bytes", "1000000\n");
  set("memory/memory.stat",
      "rss 7\ntotal_cache 500000\ntotal_rss_huge 9\ntotal_rss 30000\ntotal_shmem 2000\n");
  EXPECT_EQ(cores(), 1);
  EXPECT_EQ(memory(), 968'000);
}

TEST_F(Host, DoesNotCountCachedFilesAgainstAVersion2Limit) {
  join("0::/job\n");
  set("job/memory.max", "1000000\n");
  set("job/memory.stat", "anon_thp 9\nanon 30000\nfile 900000\nshmem 2000\n");
  EXPECT_EQ(memory(), 968'000);
}

TEST_F(Host, CountsWhatSiblingsUseOfAParentsMemory) {
  join("0::/pods/ours\n");
  set("pods/ours/memory.max", "1000000\n");
  set("pods/memory.max", "5000000\n");
  set("pods/memory.stat", "anon 4900000\n");
  EXPECT_EQ(memory(), 100'000);
  set("pods/memory.stat", "anon 5000001\n");
  EXPECT_EQ(memory(), 0);
}

TEST_F(Host, KeepsBelowTheLowestMemoryHighAboveIt) {
  join("0::/slice/ours\n");
  set("slice/ours/memory.max", "3000000\n");
  set("slice/ours/memory.high", "2000000\n");
  set("slice/memory.high", "max\n");
  EXPECT_EQ(memory(), 2'000'000);
  set("slice/memory.high", "1500000\n");
  set("slice/memory.stat", "anon 400000\nfile 900000\n");
  EXPECT_EQ(memory(), 1'100'000);
}

TEST_F(Host, HasNoMoreMemoryThanTheMachineWhenUnlimited) {
  join("9:memory:/\n0::/\n");
  set("memory.max", "max\n");
  set("memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(memory(), 8 * kGiB);
}

}  // namespace
}  // namespace cleave

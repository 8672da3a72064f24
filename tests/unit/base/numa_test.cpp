#include "base/numa.hpp"

#include <cstdlib>
#include <thread>

#include <gmock/gmock.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.hpp"

namespace cleave {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Bindings end with their thread.
template <typename Body>
void in_a_new_thread(Body body) {
  std::thread(body).join();
}

std::vector<int> allowed_cores() {
  cpu_set_t mask;
  ::sched_getaffinity(0, sizeof mask, &mask);
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &mask)) cores.push_back(core);
  }
  return cores;
}

void allow_only(int core) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  CPU_SET(core, &mask);
  ASSERT_EQ(::sched_setaffinity(0, sizeof mask, &mask), 0);
}

class Numa : public testing::Test {
 protected:
  /// In hwloc's notation.
  static void imagine(const std::string& machine) { ::setenv("HWLOC_SYNTHETIC", machine.c_str(), 1); }

  /// Puts two real cores on nodes 0 and 1.
  static void imagine_nodes_of(int first_core, int second_core) {
    imagine(fmt::format("package:2 [numa] pu:1(indexes={},{})", first_core, second_core));
    ::setenv("HWLOC_THISSYSTEM", "1", 1);
  }

  void TearDown() override {
    ::unsetenv("HWLOC_SYNTHETIC");
    ::unsetenv("HWLOC_THISSYSTEM");
  }
};

TEST_F(Numa, SharesOutTheAllowedCoresOfThisMachine) {
  int cores = 0;
  for (const NumaNode& node : usable_numa_nodes()) cores += node.cores;
  EXPECT_EQ(cores, std::ssize(allowed_cores()));
}

TEST_F(Numa, ListsNodesByTheSystemsIndex) {
  imagine("package:2 [numa(indexes=4,1)] core:3 pu:2");
  EXPECT_THAT(usable_numa_nodes(), ElementsAre(NumaNode{1, 6}, NumaNode{4, 6}));
}

TEST_F(Numa, LeavesOutMemoryWithoutCoresOfItsOwn) {
  imagine("package:2 [numa] [numa] pu:4");
  EXPECT_THAT(usable_numa_nodes(), ElementsAre(NumaNode{0, 4}, NumaNode{2, 4}));
}

TEST_F(Numa, HeedsTheAffinityMask) {
  const std::vector<int> cores = allowed_cores();
  if (cores.size() < 2) GTEST_SKIP() << "needs two cores";
  imagine_nodes_of(cores[0], cores[1]);
  in_a_new_thread([&] {
    allow_only(cores[1]);
    EXPECT_THAT(usable_numa_nodes(), ElementsAre(NumaNode{1, 1}));
    EXPECT_THAT([] { bind_to_numa_node(0); }, ThrowsMessage<Error>(HasSubstr("no core of NUMA node 0")));
  });
}

TEST_F(Numa, KeepsLaterThreadsOnTheCoresOfTheNode) {
  const std::vector<int> cores = allowed_cores();
  if (cores.size() < 2) GTEST_SKIP() << "needs two cores";
  imagine_nodes_of(cores[0], cores[1]);
  for (const int node : {0, 1}) {
    in_a_new_thread([&] {
      bind_to_numa_node(node);
      in_a_new_thread([&] { EXPECT_THAT(allowed_cores(), ElementsAre(cores[node])); });
    });
  }
}

TEST_F(Numa, PrefersTheMemoryOfTheNodeWithoutInsisting) {
  int policy = 0;
  const auto read_policy = [&] { return ::syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) == 0; };
  if (!read_policy()) GTEST_SKIP() << "this system has no memory policies, or forbids them";
  in_a_new_thread([&] {
    bind_to_numa_node(usable_numa_nodes().back().index);
    in_a_new_thread(read_policy);
  });
  EXPECT_THAT(policy, testing::AnyOf(MPOL_PREFERRED, MPOL_PREFERRED_MANY));
}

}  // namespace
}  // namespace cleave

#include "base/numa.hpp"

#include <cstdlib>
#include <thread>

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <hwloc.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/host.hpp"
#include "base/mapping.hpp"
#include "base/temporary_folder.hpp"

namespace cleave {
namespace {

using testing::ElementsAre;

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

  /// For what the notation cannot say.
  template <typename Change>
  void imagine_changed(const char* machine, const Change& change) {
    hwloc_topology_t topology = nullptr;
    hwloc_topology_init(&topology);
    hwloc_topology_set_synthetic(topology, machine);
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc_topology_load(topology);
    change(topology);
    const std::string path = folder_.path() / "machine.xml";
    EXPECT_EQ(hwloc_topology_export_xml(topology, path.c_str(), 0), 0);
    hwloc_topology_destroy(topology);
    ::setenv("HWLOC_XMLFILE", path.c_str(), 1);
  }

  void TearDown() override {
    ::unsetenv("HWLOC_XMLFILE");
    ::unsetenv("HWLOC_SYNTHETIC");
    ::unsetenv("HWLOC_THISSYSTEM");
  }

 private:
  TemporaryFolder folder_;
};

TEST_F(Numa, CountsOnlyAllowedCoresOfThisMachine) {
  EXPECT_THAT(count_cores(usable_numa_nodes()),
              testing::AllOf(testing::Ge(1), testing::Le(std::ssize(allowed_cores()))));
}

TEST_F(Numa, CountsThePhysicalCoresOfTwoSocketsByTheSystemsIndex) {
  imagine("package:2 [numa(indexes=4,1)] core:3 pu:2");
  EXPECT_THAT(usable_numa_nodes(), ElementsAre(NumaNode{1, 3}, NumaNode{4, 3}));
  EXPECT_EQ(usable_cores("/nowhere"), 6);
}

TEST_F(Numa, FindsEightNodes) {
  imagine("package:2 group:4 [numa] core:12 pu:2");
  const std::vector<NumaNode> nodes = usable_numa_nodes();
  EXPECT_EQ(nodes.size(), 8);
  for (int index = 0; const NumaNode& node : nodes) EXPECT_EQ(node, (NumaNode{index++, 12}));
}

TEST_F(Numa, LeavesOutMemoryWithoutCoresOfItsOwn) {
  imagine("package:2 [numa] [numa] pu:4");
  EXPECT_THAT(usable_numa_nodes(), ElementsAre(NumaNode{0, 4}, NumaNode{2, 4}));
}

TEST_F(Numa, GivesTheCoresOfANodeWithoutMemoryToTheNearestThatHasSome) {
  imagine_changed("package:2 group:2 [numa(memory=1GB)] core:4 pu:2", [](hwloc_topology_t topology) {
    for (const int node : {0, 3})
      hwloc_get_numanode_obj_by_os_index(topology, node)->attr->numanode.local_memory = 0;
  });
  EXPECT_THAT(usable_numa_nodes(), ElementsAre(NumaNode{1, 8}, NumaNode{2, 8}));
}

TEST_F(Numa, DividesTheCoresOfNodesWithoutMemoryEvenly) {
  imagine_changed("package:1 group:4 [numa(memory=1GB)] core:4 pu:2", [](hwloc_topology_t topology) {
    for (const int node : {1, 3})
      hwloc_get_numanode_obj_by_os_index(topology, node)->attr->numanode.local_memory = 0;
  });
  EXPECT_THAT(usable_numa_nodes(), ElementsAre(NumaNode{0, 8}, NumaNode{2, 8}));
}

TEST_F(Numa, KeepsToAContainersCoresAndMemory) {
  const auto confine = [&](const char* processors, const char* nodes) {
    imagine_changed("package:2 [numa] core:8 pu:2", [&](hwloc_topology_t topology) {
      hwloc_bitmap_t allowed[] = {hwloc_bitmap_alloc(), hwloc_bitmap_alloc()};
      hwloc_bitmap_list_sscanf(allowed[0], processors);
      hwloc_bitmap_list_sscanf(allowed[1], nodes);
      EXPECT_EQ(hwloc_topology_allow(topology, allowed[0], allowed[1], HWLOC_ALLOW_FLAG_CUSTOM), 0);
      std::ranges::for_each(allowed, hwloc_bitmap_free);
    });
    return usable_numa_nodes();
  };
  EXPECT_THAT(confine("16-21", "0-1"), ElementsAre(NumaNode{1, 3}));
  EXPECT_THAT(confine("0-15,17,19", "0-1"), ElementsAre(NumaNode{0, 8}, NumaNode{1, 2}));
  EXPECT_THAT(confine("0-3,16-19", "1"), ElementsAre(NumaNode{1, 4}));
}

TEST_F(Numa, HeedsTheAffinityMask) {
  const std::vector<int> cores = allowed_cores();
  if (cores.size() < 2) GTEST_SKIP() << "needs two cores";
  imagine_nodes_of(cores[0], cores[1]);
  in_a_new_thread([&] {
    allow_only(cores[1]);
    EXPECT_THAT(usable_numa_nodes(), ElementsAre(NumaNode{1, 1}));
    make_numa_binder()->bind_thread(0);
    EXPECT_THAT(allowed_cores(), ElementsAre(cores[1]));
  });
}

TEST_F(Numa, MovesAThreadToItsNodeFromTheNodeOfTheOneThatStartedIt) {
  const std::vector<int> cores = allowed_cores();
  if (cores.size() < 2) GTEST_SKIP() << "needs two cores";
  imagine_nodes_of(cores[0], cores[1]);
  const std::unique_ptr<NumaBinder> binder = make_numa_binder();
  in_a_new_thread([&] {
    binder->bind_thread(0);
    in_a_new_thread([&] {
      EXPECT_THAT(allowed_cores(), ElementsAre(cores[0]));
      binder->bind_thread(1);
      EXPECT_THAT(allowed_cores(), ElementsAre(cores[1]));
    });
  });
}

TEST_F(Numa, PrefersTheMemoryOfOneNodeWithoutInsistingAndInterleavesOverSeveral) {
  constexpr int kBytes = 1 << 16;
  const Mapping memory = map_private(kBytes);
  const auto policy = [&] {
    int mode = -1;
    ::syscall(SYS_get_mempolicy, &mode, nullptr, 0, memory.get(), MPOL_F_ADDR);
    return mode;
  };
  if (policy() < 0) GTEST_SKIP() << "this system has no memory policies, or forbids them";
  const NumaNode node = usable_numa_nodes().back();
  make_numa_binder()->bind_memory({memory.get(), kBytes}, std::array{node});
  EXPECT_THAT(policy(), testing::AnyOf(MPOL_PREFERRED, MPOL_PREFERRED_MANY));
  make_numa_binder()->bind_memory({memory.get(), kBytes}, std::array{node, node});
  EXPECT_EQ(policy(), MPOL_INTERLEAVE);
}

}  // namespace
}  // namespace cleave

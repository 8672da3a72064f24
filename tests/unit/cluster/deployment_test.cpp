#include "cluster/deployment.hpp"

#include <set>

#include <gmock/gmock.h>

namespace cleave {
namespace {

using protocol::Role;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Eight experts of 1 GiB, and attention ranks of 1 GiB.
ClusterPlan plan_of(int replicas, int ffn_ranks) {
  ClusterPlan plan;
  plan.role = HostRole::attention;
  plan.replicas = replicas;
  plan.settings.ffn_ranks = ffn_ranks;
  plan.shape.layers = {{.experts = 8, .routes_per_token = 2, .expert_parameters = 1}};
  plan.weights.of_expert = {std::vector<std::int64_t>(8, kGiB)};
  plan.weights.of_shard = {kGiB};
  return plan;
}

protocol::HostFacts host(const std::string& name, int free_gibibytes, std::vector<int> numa_nodes = {0}) {
  return {.name = name,
          .ip = "ip of " + name,
          .cores = 8,
          .numa_nodes = std::move(numa_nodes),
          .free_memory_bytes = free_gibibytes * kGiB};
}

HostId join(Roster& roster, const protocol::HostFacts& facts, Role role, int ranks,
            std::optional<HostId> beside = {}) {
  const HostId id = roster.admit(facts, role, ranks);
  roster.hosts.at(id).machine = beside.value_or(id);
  return id;
}

template <typename Field>
std::vector<Field> each(const Deployment& deployment, Field protocol::Assignment::* field) {
  std::vector<Field> values(deployment.assignments.size());
  for (const protocol::Assignment& assignment : deployment.assignments)
    values[assignment.id] = assignment.*field;
  return values;
}

TEST(Deployment, DealsAMachinesRanksOverItsNodesAcrossCommands) {
  const ClusterPlan plan = plan_of(1, 3);
  Roster roster(plan, host("front", 64, {0, 1}));
  const HostId first = join(roster, host("pool", 64, {2, 5}), Role::ffn, 1);
  join(roster, host("pool", 64, {2, 5}), Role::ffn, 2, first);
  EXPECT_THAT(each(deploy(plan, roster), &protocol::Assignment::numa_node),
              ElementsAre(2, 5, 2, std::nullopt));
}

TEST(Deployment, ChecksTheMemoryOfEachMachine) {
  const ClusterPlan plan = plan_of(1, 2);
  Roster roster(plan, host("front", 2));
  const HostId first = join(roster, host("first", 5), Role::ffn, 1);
  const HostId second = join(roster, host("second", 5), Role::ffn, 1);
  EXPECT_THAT(deploy(plan, roster).expert_bytes, ElementsAre(4 * kGiB, 4 * kGiB));

  roster.hosts.at(second).machine = first;
  EXPECT_THAT([&] { deploy(plan, roster); }, ThrowsMessage<Error>(HasSubstr("not enough memory on first")));
}

TEST(Deployment, GivesEveryReplicaTheCacheOfTheTightestMachine) {
  ClusterPlan plan = plan_of(3, 1);
  plan.local_ranks = 1;
  Roster roster(plan, host("front", 64));
  join(roster, host("pool", 9), Role::ffn, 0);
  join(roster, host("headless", 6), Role::attention, 0);
  for (const Settings& settings : each(deploy(plan, roster), &protocol::Assignment::settings))
    EXPECT_EQ(settings.kv_cache_bytes, (4 * kGiB - 128 * kMiB) / 2 / 2);
}

TEST(Deployment, OpensUcxOnlyForRanksWithAPeerElsewhere) {
  const ClusterPlan plan = plan_of(1, 2);
  Roster roster(plan, host("front", 64));
  join(roster, host("beside", 64), Role::ffn, 1, kOwnHost);
  join(roster, host("far", 64), Role::ffn, 1);
  EXPECT_THAT(each(deploy(plan, roster), &protocol::Assignment::ucx_ip),
              ElementsAre("", "ip of far", "ip of front"));
}

TEST(Deployment, GivesEachLinkAKeyOfItsOwn) {
  ClusterPlan plan = plan_of(2, 3);
  plan.role = HostRole::all;
  const Roster roster(plan, host("front", 64));
  std::set<LinkKey> keys;
  for (const char* secret : {"one", "another"}) {
    for (int replica = 0; replica < 2; ++replica) {
      for (int ffn = 0; ffn < 3; ++ffn) {
        const LinkKey key = links_of(ffn, plan, roster, secret).exchange[replica].key;
        EXPECT_EQ(links_of(roster.leader_of(replica), plan, roster, secret).exchange[ffn].key, key);
        EXPECT_TRUE(keys.insert(key).second);
      }
    }
  }
}

}  // namespace
}  // namespace cleave

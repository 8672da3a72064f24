#include "control/membership.hpp"

#include <gmock/gmock.h>

#include "control/link_routes.hpp"
#include "control/small_cluster.hpp"

namespace cleave::control {
namespace {

using protocol::Role;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<int> partitions_of(HostId host, const Membership& membership) {
  std::vector<int> partitions;
  for (const RankSlot& slot : membership.slots()) {
    if (slot.host == host) partitions.push_back(slot.partition);
  }
  return partitions;
}

TEST(Membership, RefusesAnEventThatARanksStateDoesNotAllow) {
  planning::ClusterPlan plan = plan_of(1, 0);
  Membership membership(plan, host("front", 64));
  const RankProcess& process = membership.slots()[0].process;
  EXPECT_THROW(membership.on_announced(0, {}), Error);
  membership.on_spawned(0, 1);
  EXPECT_THROW(membership.on_verified(0, {}), Error);
  EXPECT_EQ(process.state, RankState::starting);
  membership.on_announced(0, {});
  membership.on_verified(0, {});
  membership.on_announced(0, {});
  EXPECT_EQ(process.state, RankState::loaded);
  membership.on_killed(0, "a cause", 2);
  EXPECT_THROW(membership.on_spawned(0, 3), Error);
  membership.on_exited(0, "a signal");
  EXPECT_EQ(process.state, RankState::absent);
  EXPECT_EQ(membership.slots()[0].last_loss, "a cause");
}

TEST(Membership, FillsVacanciesFirstAndThenCopiesThePartitionWithTheFewestHolders) {
  planning::ClusterPlan plan = plan_of(1, 2);
  Membership membership(plan, host("front", 64));
  join(membership, host("first", 64), Role::ffn, 1);
  const HostId second = join(membership, host("second", 64), Role::ffn, 1);
  deploy(plan, membership);
  EXPECT_THAT(partitions_of(join(membership, host("third", 64), Role::ffn, 0), membership), ElementsAre(0));
  membership.release(second, "it left");
  EXPECT_THAT(partitions_of(join(membership, host("fourth", 64), Role::ffn, 2), membership),
              ElementsAre(1, 1));
}

TEST(Membership, LetsAHostThatComesBackKeepItsPartitionWhoeverHasItsSlot) {
  planning::ClusterPlan plan = plan_of(1, 2);
  Membership membership(plan, host("front", 64));
  EXPECT_THAT(partitions_of(join(membership, host("first", 64), Role::ffn, 1, {}, {1}), membership),
              ElementsAre(1));
  EXPECT_THAT(partitions_of(join(membership, host("twin", 64), Role::ffn, 1, {}, {1}), membership),
              ElementsAre(1));
  EXPECT_FALSE(membership.is_full());
  EXPECT_THAT(partitions_of(join(membership, host("odd", 64), Role::ffn, 1, {}, {-1, 7}), membership),
              ElementsAre(0));
}

TEST(Membership, RefusesANewcomerThatCannotHoldAVacantPartition) {
  planning::ClusterPlan plan = plan_of(1, 1);
  Membership membership(plan, host("front", 64));
  join(membership, host("first", 64), Role::ffn, 1);
  const protocol::Settings settings = deploy(plan, membership);
  const auto check = [&](const protocol::HostFacts& facts) {
    membership.release(membership.hosts().rbegin()->first, "it left");
    deploy_late_host(join(membership, facts, Role::ffn, 1), plan, settings, membership);
  };
  protocol::HostFacts limited = host("limited", 64);
  limited.expert_memory_bytes = 7 * kGiB;
  EXPECT_THAT([&] { check(limited); }, ThrowsMessage<Error>(HasSubstr("--expert-memory is 7")));
  EXPECT_THAT([&] { check(host("small", 7)); },
              ThrowsMessage<Error>(HasSubstr("not enough memory on small")));
  EXPECT_NO_THROW(check(host("large", 9)));
}

TEST(Membership, GivesANewPartitionToAHostWithNoRoomForACopy) {
  planning::ClusterPlan plan = plan_of(1, 1);
  Membership membership(plan, host("front", 64));
  const HostId first = join(membership, host("first", 12), Role::ffn, 1);
  const protocol::Settings settings = deploy(plan, membership);
  protocol::HostFacts limited = host("limited", 64);
  limited.expert_memory_bytes = 2 * kGiB;
  EXPECT_THAT(partitions_of(join(membership, limited, Role::ffn, 1), membership), ElementsAre(1));
  EXPECT_THAT(partitions_of(join(membership, host("small", 7), Role::ffn, 1), membership), ElementsAre(2));
  join(membership, host("beside", 7), Role::ffn, 1, first);
  const auto gibibytes_for = [&](int partition) {
    const auto is_taker = [&](const RankSlot& slot) { return slot.is_ffn() && slot.partition == partition; };
    return room_for_experts(partition, is_taker, plan, settings, membership) / kGiB;
  };
  EXPECT_THAT((std::array{gibibytes_for(1), gibibytes_for(2), gibibytes_for(3)}), ElementsAre(2, 6, 3));
}

TEST(Membership, HasRoomForWhatARankHasGivenAway) {
  planning::ClusterPlan plan = plan_of(1, 1);
  Membership membership(plan, host("front", 64));
  protocol::HostFacts tight = host("tight", 8);
  tight.free_memory_bytes += 256 * kMiB;
  join(membership, tight, Role::ffn, 1);
  const protocol::Settings settings = deploy(plan, membership);
  join(membership, host("small", 7), Role::ffn, 1);
  membership.route_by({plan.shape.layers, {.ffn_ranks = 2}});
  EXPECT_EQ(room_for_experts(0, any_slot, plan, settings, membership), 4 * kGiB);
}

/// Two replicas of three shards, of which the front end has the first.
class SpreadReplicas : public testing::Test {
 protected:
  static planning::ClusterPlan make_plan() {
    planning::ClusterPlan plan = plan_of(2, 2);
    plan.settings.tensor_parallel_size = 3;
    plan.weights.of_shard = {kGiB, kGiB, kGiB};
    plan.local_ranks = 1;
    return plan;
  }

  /// The ranks that a new host gets.
  std::string ranks_for(protocol::Offer offer) {
    const HostId id = membership.hosts().rbegin()->first + 1;
    offer.role = Role::attention;
    membership.admit(id, {host("guest", 64), id}, offer);
    return membership.ranks_of(id);
  }

  planning::ClusterPlan plan = make_plan();
  Membership membership{plan, host("front", 64)};
};

TEST_F(SpreadReplicas, LeaveAWholeReplicaToAHostThatBringsOne) {
  EXPECT_EQ(ranks_for({.ranks = 1}), "attention rank 1");
  EXPECT_EQ(ranks_for({.ranks = 3}), "attention ranks 3-5");
  EXPECT_EQ(ranks_for({}), "attention rank 2");
}

TEST_F(SpreadReplicas, GiveAHostTheShardsThatItAsksForOrHad) {
  EXPECT_EQ(ranks_for({.ranks = 1, .first_shard = 2}), "attention rank 2");
  EXPECT_EQ(ranks_for({.ranks = 1, .cached_partitions = {2}}), "attention rank 5");
  EXPECT_THAT([&] { ranks_for({.ranks = 2, .first_shard = 1}); },
              ThrowsMessage<Error>(HasSubstr("the cluster has room for attention ranks 1, 3-4")));
  EXPECT_THAT([&] { ranks_for({.first_shard = 3}); }, ThrowsMessage<Error>(HasSubstr("ends at 2")));
  EXPECT_EQ(ranks_for({.ranks = 2, .first_shard = 0}), "attention ranks 3-4");
  EXPECT_EQ(ranks_for({.ranks = 1, .cached_partitions = {2}}), "attention rank 1");
}

TEST_F(SpreadReplicas, KnowWhichShardsAreBesideEachPartition) {
  const HostId second = join(membership, host("second", 64), Role::attention, 2);
  join(membership, host("third", 64), Role::attention, 3);
  join(membership, host("second", 64), Role::ffn, 1, second);
  join(membership, host("front", 64), Role::ffn, 1, kOwnHost);
  using Shards = std::vector<std::vector<int>>;
  const Shards near = {{1, 2}, {0}};
  const Shards far(2);
  EXPECT_THAT(each(plan, membership, &protocol::Assignment::shards_beside),
              ElementsAre(Shards{}, Shards{}, near, near, near, far, far, far));
  plan.transport = planning::TransportChoice::ucx;
  const auto between = [&](int first, int other) {
    return transport_between(membership.slots()[first], membership.slots()[other], plan, membership);
  };
  EXPECT_EQ(between(2, 3), protocol::Transport::ucx);
  EXPECT_EQ(between(3, 4), protocol::Transport::shm);
}

TEST_F(SpreadReplicas, GiveUpOnlyTheHostWhoseRankKeepsCrashing) {
  const HostId guest = join(membership, host("guest", 64), Role::attention, 2);
  const RankSlot& leader = membership.replica(0).front();
  membership.record_crash(leader.id + 1, 0);
  ASSERT_TRUE(leader.restarts.exceeds(0));
  membership.give_up(leader);
  EXPECT_FALSE(membership.has_slots(guest));
  EXPECT_EQ(leader.host, kOwnHost);
  EXPECT_FALSE(leader.restarts.exceeds(0));
}

}  // namespace
}  // namespace cleave::control

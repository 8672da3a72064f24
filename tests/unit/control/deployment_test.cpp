#include "control/deployment.hpp"

#include <array>
#include <cmath>

#include <gmock/gmock.h>

#include "control/small_cluster.hpp"
#include "planning/working_memory.hpp"

namespace cleave::control {
namespace {

using protocol::Role;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Deployment, CountsAGpusWeightsThereAndItsPinnedWindowsInRam) {
  planning::ClusterPlan plan = plan_of(1, 3);
  plan.device = planning::DeviceKind::cuda;
  plan.ffn_device = planning::DeviceKind::cpu;
  plan.gpu_expert_bytes = 0;
  const auto cache_with = [&](int ram_gibibytes) {
    protocol::HostFacts front = host("front", ram_gibibytes);
    front.gpus = {{"card", 6 * kGiB}};
    Membership membership(plan, front);
    join(membership, host("pool", 64), Role::ffn, 3);
    return deploy(plan, membership).kv_cache_bytes;
  };
  EXPECT_EQ(cache_with(4), 3 * kGiB);
  EXPECT_THAT([&] { cache_with(3); }, ThrowsMessage<Error>(HasSubstr("not enough memory on front")));
}

/// 64 experts of 1 GiB on CPUs, and a token of 1 MiB in the cache. A GPU's reserve and weights take 2 GiB.
planning::ClusterPlan plan_with_residents(int context) {
  planning::ClusterPlan plan = plan_of(1, 1);
  plan.device = planning::DeviceKind::cuda;
  plan.ffn_device = planning::DeviceKind::cpu;
  plan.shape.max_positions = context;
  plan.shape.cache.layers = {{.kv_heads = 256, .head_dim = 1024}};
  plan.shape.layers.front().experts = 64;
  plan.weights.of_expert = {std::vector<std::int64_t>(64, kGiB)};
  plan.weights.of_ffn_ranks = 64 * kGiB;
  plan.settings.numerics.dtype = DType::bfloat16;
  return plan;
}

protocol::HostFacts host_with_gpu(const std::string& name, int gpu_gibibytes) {
  protocol::HostFacts facts = host(name, 64);
  facts.gpus = {{name, gpu_gibibytes * kGiB}};
  return facts;
}

/// The GiB of the KV cache and of the resident experts.
std::pair<int, int> split_of_gpu(const planning::ClusterPlan& plan, int gpu_gibibytes) {
  Membership membership(plan, host_with_gpu("front", gpu_gibibytes));
  join(membership, host("pool", 128), Role::ffn, 1);
  const protocol::Settings settings = each(plan, membership, &protocol::Assignment::settings).back();
  return {std::lround(1.0 * settings.kv_cache_bytes / kGiB), settings.resident_slots.at(0)};
}

TEST(Deployment, ResidentsLeaveTheCacheAQuarterAndItsContext) {
  EXPECT_EQ(split_of_gpu(plan_with_residents(1024), 50), std::pair(12, 33));
  EXPECT_EQ(split_of_gpu(plan_with_residents(30 * 1024), 50), std::pair(30, 16));
  EXPECT_EQ(split_of_gpu(plan_with_residents(90 * 1024), 50), std::pair(36, 11));
  EXPECT_EQ(split_of_gpu(plan_with_residents(1024), 102), std::pair(32, 64));
}

TEST(Deployment, ResidentsAndTheCacheEachTakeWhatTheOthersSizeLeaves) {
  planning::ClusterPlan plan = plan_with_residents(1024);
  plan.gpu_expert_bytes = 30 * kGiB;
  EXPECT_EQ(split_of_gpu(plan, 50), std::pair(16, 30));
  plan.settings.kv_cache_bytes = 20 * kGiB;
  EXPECT_THAT([&] { split_of_gpu(plan, 50); }, ThrowsMessage<Error>(HasSubstr("--gpu-expert-memory is 30")));
  plan.gpu_expert_bytes.reset();
  EXPECT_EQ(split_of_gpu(plan, 50), std::pair(20, 26));
}

TEST(Deployment, ANewcomerKeepsTheResidentsThatItsOwnGpuHasRoomFor) {
  planning::ClusterPlan plan = plan_with_residents(1024);
  plan.local_ranks = 0;
  Membership membership(plan, host("front", 64));
  join(membership, host("pool", 128), Role::ffn, 1);
  const HostId large = join(membership, host_with_gpu("large", 50), Role::attention, 1);
  const protocol::Settings settings = deploy(plan, membership);
  membership.release(large, "it left");
  deploy_late_host(join(membership, host_with_gpu("small", 20), Role::attention, 1), plan, settings,
                   membership);
  EXPECT_THAT(assignment_of(membership.slots().back(), plan, settings, membership).settings.resident_slots,
              ElementsAre(5));
}

using Nodes = std::vector<NumaNode>;

/// Of the FFN ranks and then the attention ranks, all on one host.
std::vector<Nodes> nodes_of_ranks(const protocol::HostFacts& machine, int ffn_ranks, int replicas = 1,
                                  int threads = 0) {
  planning::ClusterPlan plan = plan_of(replicas, ffn_ranks);
  plan.role = planning::HostRole::all;
  plan.attention_threads = plan.ffn_threads = threads;
  Membership membership(plan, machine);
  return each(plan, membership, &protocol::Assignment::numa_nodes);
}

TEST(Deployment, GivesBothRolesEveryNodeByDefault) {
  const Nodes eight = {{0, 12}, {1, 12}, {2, 12}, {3, 12}, {4, 12}, {5, 12}, {6, 12}, {7, 12}};
  for (const Nodes& nodes : {Nodes{{0, 48}, {1, 48}}, eight, Nodes{{1, 24}, {2, 4}}}) {
    EXPECT_THAT(nodes_of_ranks(host("front", 64, nodes), 1), ElementsAre(nodes, nodes));
    EXPECT_THAT(nodes_of_ranks(host("front", 64, nodes), 0), ElementsAre(nodes));
  }
  EXPECT_THAT(nodes_of_ranks(host("front", 64), 1), ElementsAre(Nodes{}, Nodes{}));
}

TEST(Deployment, DividesAMachineAmongOneRolesRanks) {
  const Nodes four = {{0, 6}, {1, 6}, {2, 6}, {3, 6}};
  const Nodes low = {{0, 6}, {1, 6}};
  const Nodes high = {{2, 6}, {3, 6}};
  const Nodes third = {{0, 2}, {1, 2}, {2, 2}, {3, 2}};
  EXPECT_THAT(nodes_of_ranks(host("front", 64, four), 2), ElementsAre(low, high, four));
  EXPECT_THAT(nodes_of_ranks(host("front", 64, four), 3, 2), ElementsAre(third, third, third, low, high));
  const Nodes first = {{0, 3}};
  const Nodes second = {{1, 3}};
  EXPECT_THAT(nodes_of_ranks(host("front", 64, low), 4), ElementsAre(first, second, first, second, low));
  const Nodes reserved = {{0, 47}, {1, 48}};
  EXPECT_THAT(nodes_of_ranks(host("front", 64, reserved), 2),
              ElementsAre(Nodes{{0, 47}}, Nodes{{1, 48}}, reserved));
  const Nodes uneven = {{0, 24}, {1, 2}};
  const Nodes half = {{0, 12}, {1, 1}};
  EXPECT_THAT(nodes_of_ranks(host("front", 64, uneven), 2), ElementsAre(half, half, uneven));
}

TEST(Deployment, DividesTheCoresOfOneNodeButLeavesARankTwo) {
  planning::ClusterPlan plan = plan_of(1, 3);
  plan.role = planning::HostRole::all;
  for (const auto& [cores, share] : {std::pair{96, 32}, {4, 2}, {1, 1}}) {
    Membership membership(plan, host("front", 64, {{0, cores}}));
    EXPECT_THAT(each(plan, membership, &protocol::Assignment::threads),
                ElementsAre(share, share, share, cores));
  }
}

TEST(Deployment, KeepsAPlannedRanksNodesWhenAnotherIsAdded) {
  planning::ClusterPlan plan = plan_of(1, 1);
  Membership membership(plan, host("front", 64));
  const Nodes nodes = {{0, 4}, {1, 4}};
  const HostId first = join(membership, host("pool", 64, nodes), Role::ffn, 1);
  deploy(plan, membership);
  join(membership, host("pool", 64, nodes), Role::ffn, 1, first);
  EXPECT_THAT(each(plan, membership, &protocol::Assignment::numa_nodes),
              ElementsAre(nodes, Nodes{}, Nodes{{0, 2}, {1, 2}}));
}

TEST(Deployment, DealsAskedThreadsAndAQuotaInProportionToTheCores) {
  protocol::HostFacts machine = host("front", 64, {{0, 24}, {1, 8}});
  EXPECT_THAT(nodes_of_ranks(machine, 0, 1, 64), ElementsAre(Nodes{{0, 48}, {1, 16}}));
  EXPECT_THAT(nodes_of_ranks(machine, 0, 1, 1), ElementsAre(Nodes{})) << "too few to bind";
  machine.cores = 8;
  EXPECT_THAT(nodes_of_ranks(machine, 0), ElementsAre(Nodes{{0, 6}, {1, 2}}));
}

TEST(Deployment, DividesAMachinesNodesAcrossCommandsThatSeeTheSameOnes) {
  planning::ClusterPlan plan = plan_of(1, 3);
  Membership membership(plan, host("front", 64));
  const Nodes low = {{2, 4}, {5, 4}};
  const Nodes high = {{6, 4}, {7, 4}};
  const HostId first = join(membership, host("pool", 64, low), Role::ffn, 1);
  join(membership, host("pool", 64, low), Role::ffn, 1, first);
  join(membership, host("pool", 64, high), Role::ffn, 1, first);
  EXPECT_THAT(each(plan, membership, &protocol::Assignment::numa_nodes),
              ElementsAre(Nodes{{2, 4}}, Nodes{{5, 4}}, high, Nodes{}));
}

TEST(Deployment, HandsCoresOverOnlyWhereTheRolesShareThem) {
  planning::ClusterPlan plan = plan_of(1, 1);
  plan.role = planning::HostRole::all;
  for (const int threads : {0, 4}) {
    plan.attention_threads = plan.ffn_threads = threads;
    Membership membership(plan, host("front", 64, {{0, 4}, {1, 4}}));
    EXPECT_THAT(each(plan, membership, &protocol::Assignment::shares_cores),
                ElementsAre(false, threads == 0));
  }
}

TEST(Deployment, LeavesOutADrafterThatDoesNotFitUnlessItWasAskedFor) {
  planning::ClusterPlan whole = plan_of(1, 1);
  whole.without_drafter.emplace(whole.shape, whole.weights);
  whole.settings.speculation.loads_drafter = true;
  whole.shape.layers.push_back(whole.shape.layers.front());
  whole.weights.of_expert.push_back(whole.weights.of_expert.front());
  whole.weights.of_shard = {5 * kGiB};
  const auto layers_with = [&](int front_gibibytes, int pool_gibibytes) {
    planning::ClusterPlan plan = whole;
    Membership membership(plan, host("front", front_gibibytes));
    join(membership, host("pool", pool_gibibytes), Role::ffn, 1);
    const bool loads_drafter = deploy(plan, membership).speculation.loads_drafter;
    EXPECT_EQ(membership.placement().layers(), loads_drafter ? 2 : 1);
    return plan.shape.layers.size();
  };
  EXPECT_EQ(layers_with(64, 20), 2U);
  EXPECT_EQ(layers_with(64, 12), 1U);
  EXPECT_EQ(layers_with(6, 20), 1U) << "it would take most of the KV cache";
  whole.settings.speculation.method = DrafterKind::mtp;
  EXPECT_EQ(layers_with(6, 20), 2U);
  EXPECT_THAT([&] { layers_with(64, 12); }, ThrowsMessage<Error>(HasSubstr("not enough memory")));
}

TEST(Deployment, ChecksTheMemoryOfEachMachine) {
  planning::ClusterPlan plan = plan_of(1, 2);
  Membership membership(plan, host("front", 2));
  const HostId first = join(membership, host("first", 5), Role::ffn, 1);
  const HostId second = join(membership, host("second", 5), Role::ffn, 1);
  deploy(plan, membership);
  EXPECT_THAT(membership.placement().bytes_by_holder(plan.weights.of_expert),
              ElementsAre(4 * kGiB, 4 * kGiB, 0));

  membership.set_machine(second, first);
  EXPECT_THAT([&] { deploy(plan, membership); },
              ThrowsMessage<Error>(HasSubstr("not enough memory on first")));
}

TEST(Deployment, GivesEveryReplicaTheCacheOfTheTightestMachine) {
  planning::ClusterPlan plan = plan_of(3, 1);
  plan.local_ranks = 1;
  Membership membership(plan, host("front", 64));
  join(membership, host("pool", 9), Role::ffn, 0);
  join(membership, host("headless", 6), Role::attention, 0);
  for (const protocol::Settings& settings : each(plan, membership, &protocol::Assignment::settings))
    EXPECT_EQ(settings.kv_cache_bytes, (4 * kGiB - 2 * planning::process_bytes(8 / 2)) / 2 / 2);
}

/// At Qwen3's width, with weights of no size. Each link of a step of 4,096 tokens takes about 27 MiB.
planning::ClusterPlan wide_plan(int replicas, int ffn_ranks) {
  planning::ClusterPlan plan = plan_of(replicas, ffn_ranks);
  plan.shape = {.hidden_size = 2048,
                .max_positions = 4096,
                .layers = {{.experts = 128, .routes_per_token = 8, .expert_parameters = 1}}};
  plan.weights = {.of_expert = {std::vector<std::int64_t>(128, 1)}, .of_shard = {0}};
  plan.settings.batch.tokens = 4096;
  plan.is_step_given = true;
  return plan;
}

protocol::Settings deploy_on_one_machine(planning::ClusterPlan plan, int free_gibibytes) {
  plan.role = planning::HostRole::all;
  Membership membership(plan, host("front", free_gibibytes));
  return deploy(plan, membership);
}

TEST(Deployment, CountsALinksSlotsOnceInSharedMemoryAndTwiceOtherwise) {
  planning::ClusterPlan plan = wide_plan(4, 8);
  const std::int64_t shared = deploy_on_one_machine(plan, 8).kv_cache_bytes;
  plan.transport = planning::TransportChoice::ucx;
  const std::int64_t apart = deploy_on_one_machine(plan, 8).kv_cache_bytes;
  // A token sends one row with a chance of 0.67, and gets one back. The cache is half of what is left.
  EXPECT_NEAR(2.0 * static_cast<double>(shared - apart), 8 * 4096 * 1.67 * 4096, 2.0 * kMiB);
}

TEST(Deployment, RefusesAGivenStepThatDoesNotFitAndLowersTheDefault) {
  planning::ClusterPlan plan = wide_plan(4, 8);
  EXPECT_THAT([&] { deploy_on_one_machine(plan, 1); },
              ThrowsMessage<Error>(HasSubstr("lower --max-num-batched-tokens")));
  EXPECT_EQ(deploy_on_one_machine(plan, 2).batch.tokens, 4096);

  plan.is_step_given = false;
  // At worst, each of 32 links has 9 rows of 4 KiB for a token, of the prefill and of the steps that pass it.
  EXPECT_EQ(deploy_on_one_machine(plan, 1).batch.tokens, 64);
  EXPECT_EQ(deploy_on_one_machine(plan, 64).batch.tokens, 4096);
}

TEST(Deployment, RefusesAnAddedRankWhoseLinksAttentionHasNoRoomFor) {
  planning::ClusterPlan plan = wide_plan(1, 1);
  plan.settings.kv_cache_bytes = 640 * kMiB;
  Membership membership(plan, host("front", 1));
  join(membership, host("first", 64), Role::ffn, 1);
  const protocol::Settings settings = deploy(plan, membership);
  const HostId twin = join(membership, host("twin", 64), Role::ffn, 1);
  EXPECT_THAT([&] { deploy_late_host(twin, plan, settings, membership); },
              ThrowsMessage<Error>(HasSubstr("not enough memory on front")));
}

TEST(Deployment, SendsEveryRankThePlacementThatTheHostsLimitsAllow) {
  planning::ClusterPlan plan = plan_of(1, 2);
  Membership membership(plan, host("front", 64));
  protocol::HostFacts small = host("small", 64);
  small.expert_memory_bytes = 2 * kGiB;
  join(membership, small, Role::ffn, 1);
  join(membership, host("large", 64), Role::ffn, 1);
  for (const placement::Placement& sent : each(plan, membership, &protocol::Assignment::placement))
    EXPECT_THAT(sent.bytes_by_holder(plan.weights.of_expert), ElementsAre(2 * kGiB, 6 * kGiB, 0));
}

TEST(Deployment, OpensUcxOnlyOnRequest) {
  planning::ClusterPlan plan = plan_of(1, 2);
  Membership membership(plan, host("front", 64));
  join(membership, host("beside", 64), Role::ffn, 1, kOwnHost);
  join(membership, host("far", 64), Role::ffn, 1);
  EXPECT_THAT(each(plan, membership, &protocol::Assignment::ucx_ip), ElementsAre("", "", ""));
  plan.transport = planning::TransportChoice::ucx;
  EXPECT_THAT(each(plan, membership, &protocol::Assignment::ucx_ip),
              ElementsAre("ip of front", "ip of far", "ip of front"));
}

}  // namespace
}  // namespace cleave::control

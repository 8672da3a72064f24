#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <utility>

#include <gtest/gtest.h>

#include "cpu/cpu_device.hpp"
#include "exchange/rig.hpp"

namespace cleave::exchange {
namespace {

using reference::Batch;
using reference::Routing;

constexpr std::array kRoutings = {Routing::balanced, Routing::sparse, Routing::skewed, Routing::random};

std::vector<wire::Format> every_format(int cols) {
  return {{cols, DType::bfloat16},       {cols, DType::float16},       {cols, DType::float32},
          {cols, DType::bfloat16, true}, {cols, DType::float16, true}, {cols, DType::float32, true}};
}

std::string name_of(wire::Format format) {
  return std::string(name_of(format.dtype)) + (format.int8_items ? " over int8" : "");
}

TEST(Exchange, IsExactInThePrecisionConfigurationsOfAfdPlugin) {
  struct Configuration {
    DType dtype;
    bool int8;
    int first_tokens, second_tokens, per_token, experts_per_rank;
    Routing routing;
    int capacity, rounds;
  };
  constexpr int kCols = 256;
  const std::array<Configuration, 7> configurations = {{
      {DType::bfloat16, false, 97, 65, 3, 4, Routing::sparse, 256, 2},
      {DType::bfloat16, true, 97, 65, 3, 4, Routing::balanced, 128, 2},
      {DType::bfloat16, true, 49, 48, 3, 4, Routing::balanced, 64, 2},
      {DType::bfloat16, false, 1025, 1024, 2, 128, Routing::balanced, 2048, 1},
      {DType::float16, false, 7, 5, 2, 4, Routing::balanced, 8, 2},
      {DType::float16, true, 97, 65, 3, 4, Routing::balanced, 128, 2},
      {DType::float16, true, 7, 5, 2, 4, Routing::sparse, 16, 2},
  }};
  for (const Configuration& each : configurations) {
    const int experts = 2 * each.experts_per_rank;
    Rig rig({{kCols, each.dtype, each.int8}, experts, each.capacity});
    for (int round = 0; round < each.rounds; ++round) {
      const Batch first({each.first_tokens, kCols, experts, each.per_token, each.routing}, 0, round);
      const Batch second({each.second_tokens, kCols, experts, each.per_token, each.routing}, 1, round);
      EXPECT_EQ(rig.exchange({first, second}).mismatches, "")
          << "configuration " << &each - configurations.data() << ", round " << round;
    }
  }
}

TEST(Exchange, IsExactForEveryRowTypeAndRoutingWithSeveralLayersInFlight) {
  constexpr int kCols = 203;
  for (const wire::Format format : every_format(kCols)) {
    Rig rig({.format = format, .experts = 13, .slot_routes = 50, .ffn_ranks = 3});
    for (const Routing routing : kRoutings) {
      const reference::BatchShape shape{61, kCols, 13, 4, routing};
      EXPECT_EQ(rig.exchange({{shape, 0, 0}, {shape, 0, 2}, {shape, 1, 1}}).mismatches, "")
          << name_of(format) << ", routing " << static_cast<int>(routing);
    }
  }
}

TEST(Exchange, IsExactOnBothSidesOfEachChangeInTheNumberOfRanges) {
  constexpr int kCols = 1024;
  constexpr int kPerToken = 4;
  constexpr int kMaxTokens = 4096;
  for (const bool int8 : {false, true}) {
    Rig rig({.format = {kCols, DType::bfloat16, int8}, .slot_routes = kMaxTokens * kPerToken});
    const auto ranges = [&](std::int64_t tokens) {
      return rig.device().threads_for(tokens * kPerToken * kCols);
    };
    ASSERT_EQ(ranges(1), 1);
    ASSERT_EQ(ranges(kMaxTokens), Rig::kThreads);
    for (int edge = 2; edge <= kMaxTokens; ++edge) {
      if (ranges(edge) == ranges(edge - 1)) continue;
      for (const int tokens : {edge - 1, edge, edge + 1}) {
        EXPECT_EQ(rig.exchange({Batch({tokens, kCols, 8, kPerToken, Routing::skewed})}).mismatches, "")
            << tokens << " tokens";
      }
    }
  }
}

TEST(Exchange, SendsNothingToARankWithNoRowsAndUsesItLater) {
  Rig rig(RigShape{{40, DType::bfloat16, true}});
  for (int step = 0; step <= 100; ++step) {
    const int layer = step / 100;  // the next layer has the first experts on the other rank
    const Rig::Outcome outcome = rig.exchange({Batch({5, 40, 8, 2, Routing::sparse}, 0, layer, step)});
    ASSERT_EQ(outcome.mismatches, "");
    ASSERT_EQ(outcome.items, (std::vector{1 - layer, layer}));
  }
}

TEST(Exchange, WorksWithMoreRanksThanExperts) {
  Rig rig({.format = {40}, .experts = 2, .ffn_ranks = 4});
  const Rig::Outcome outcome = rig.exchange({Batch({1, 40, 2, 2})});
  EXPECT_EQ(outcome.mismatches, "");
  EXPECT_EQ(outcome.items, (std::vector{1, 0, 1, 0}));
}

TEST(Exchange, LetsARankGetRoutedRowsSharedRowsBothOrNeither) {
  constexpr int kShared = 8;  // each rank has two of the experts before it
  constexpr wire::Format kRowFormat{40};
  Rig rig({.format = kRowFormat, .ffn_ranks = 4, .has_shared_expert = true});
  std::set<std::pair<bool, bool>> cases;
  for (const std::vector<int>& experts : {std::vector{0, 2, kShared}, std::vector{0, 2, 4, 6, kShared}}) {
    Batch token({1, kRowFormat.cols, kShared + 1, static_cast<int>(experts.size())});
    token.routes.experts = experts;
    std::vector<float> out(kRowFormat.cols, NAN);
    Transfer transfer{0, reference::view_of(token.values, kRowFormat.cols), &token.routes,
                      reference::view_of(out, kRowFormat.cols)};
    rig.client(0).dispatch_send(transfer);
    for (int rank = 0; rank < 4; ++rank) {
      const std::vector<int> served = rig.serve(rank);
      const auto shared = std::ranges::count(served, kShared);
      cases.emplace(std::ssize(served) > shared, shared > 0);
    }
    rig.client(0).combine_recv();
    ASSERT_TRUE(transfer.is_done());
    EXPECT_EQ(reference::count_differences(out, reference::combined(token, kRowFormat)), 0);
  }
  EXPECT_EQ(cases.size(), 4U);
}

TEST(Exchange, TakesADifferentSizeFromEachPeer) {
  Rig rig({.format = {40}, .attention_ranks = 4});
  std::vector<Batch> batches;
  batches.reserve(4);
  for (int sender = 0; sender < 4; ++sender) batches.push_back({{sender + 1, 40, 8, 3}, sender});
  EXPECT_EQ(rig.exchange(batches).mismatches, "");
}

TEST(Exchange, IsExactAtTheEdgesOfASlotAndOfTheWindowWhenOneExpertGetsEveryRow) {
  constexpr int kCols = 96;
  constexpr int kCapacity = 150;
  constexpr int kWindow = transport::Channel::kSlots * kCapacity;
  for (const wire::Format format : every_format(kCols)) {
    Rig rig({.format = format, .slot_routes = kCapacity});
    for (const int tokens :
         {0, 1, 127, 128, 129, kCapacity, kCapacity + 1, kWindow, kWindow + 1, 3 * kWindow}) {
      SCOPED_TRACE(name_of(format) + ", tokens: " + std::to_string(tokens));
      const Rig::Outcome outcome = rig.exchange({Batch({tokens, kCols, 8, 1, Routing::sparse})});
      EXPECT_EQ(outcome.mismatches, "");
      EXPECT_EQ(outcome.items, (std::vector{ceil_div(tokens, kCapacity), 0}));
    }
  }
}

TEST(Exchange, FitsASlotWhenEveryRouteHasAGroupAndARowToItself) {
  for (const wire::Format format : every_format(1)) {
    Rig rig({.format = format, .experts = 256, .slot_routes = 256, .ffn_ranks = 1});
    const Rig::Outcome outcome = rig.exchange({Batch({256, 1, 256, 1})});
    EXPECT_EQ(outcome.mismatches, "") << name_of(format);
    EXPECT_EQ(outcome.items, std::vector{1}) << name_of(format);
  }
}

/// Dispatches and combines with no window, so that the number of ranges is ours to choose.
void expect_exact_in_ranges(Device& device, const Batch& batch, wire::Format format, int ranges) {
  constexpr int kHolders = 4;  // of which one holds nothing
  const std::vector<int> holder_of_expert = {3, 0, 0, 1, 3, 1, 0, 3, 3};
  RouteTable table;
  table.count(batch.routes.experts, batch.routes.per_token, holder_of_expert, kHolders, ranges);

  std::array<Scratch, kHolders> rows;
  std::array<Scratch, kHolders> result_memory;
  std::array<std::vector<int>, kHolders> row_of_route;
  std::array<DispatchTarget, kHolders> targets;
  std::array<Tensor, kHolders> results;
  for (int holder = 0; holder < kHolders; ++holder) {
    const RouteTable::Share share = table.share(holder);
    row_of_route[holder].assign(share.routes, -1);
    targets[holder] = {rows[holder].reshape(device, share.rows, format.cols, format.item_dtype()),
                       row_of_route[holder]};
    results[holder] = result_memory[holder].reshape(device, share.routes, format.cols, format.dtype);
  }
  device.dispatch({reference::view_of(batch.values, format.cols), table, targets});

  for (int holder = 0; holder < kHolders; ++holder) {
    const std::vector<int> tokens = reference::tokens_for(batch, holder_of_expert, holder);
    const auto wanted = reference::share_of(batch, tokens, holder_of_expert, holder, format.item_dtype());
    ASSERT_EQ(row_of_route[holder], wanted.row_of_route);
    ASSERT_TRUE(reference::rows_of(rows[holder]) == wanted.rows);
    reference::run_fake_experts(wanted, format.item_dtype(), results[holder]);
  }
  std::vector<float> out(batch.values.size(), NAN);
  device.combine({table, results, batch.routes.weights, reference::view_of(out, format.cols)});
  EXPECT_EQ(reference::count_differences(out, reference::combined(batch, format)), 0);
}

TEST(RouteTable, GivesTheSameBitsInAnyNumberOfRanges) {
  constexpr int kCols = 85;
  const auto device = cpu::make_device(cpu::choose_instruction_set(), Rig::kThreads);
  for (const Routing routing : kRoutings) {
    for (const int tokens : {1, 47, 48, 49, 97}) {
      const Batch batch({tokens, kCols, 9, 3, routing});
      for (const wire::Format format : every_format(kCols)) {
        for (const int ranges : {1, 2, 48, tokens + 5}) {
          SCOPED_TRACE(testing::Message() << name_of(format) << ", routing " << static_cast<int>(routing)
                                          << ", " << tokens << " tokens in " << ranges << " ranges");
          expect_exact_in_ranges(*device, batch, format, ranges);
        }
      }
    }
  }
}

}  // namespace
}  // namespace cleave::exchange

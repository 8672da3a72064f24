#include "scheduler/expert_queue.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <random>

#include <gtest/gtest.h>

namespace cleave::scheduler {
namespace {

using ItemId = ExpertQueue::ItemId;
using Ids = std::vector<ItemId>;

constexpr int kLong = 100;               // routes to each expert, in a prefill
constexpr double kUnitCost = 2 * kLong;  // two of those experts, as each has one parameter here
constexpr double kEndless = std::numeric_limits<double>::infinity();
constexpr std::array<char, 4> kPeers{};

exchange::wire::Item item_of(int layer, int experts, int routes_each, int transfer = 1) {
  exchange::wire::Item item{.transfer = transfer, .layer = layer, .routes = experts * routes_each};
  for (int expert = 0; expert < experts; ++expert) item.groups.push_back({expert, routes_each});
  return item;
}

void add(ExpertQueue& queue, ItemId id, int peer, const exchange::wire::Item& item) {
  queue.add(id, &kPeers[peer], item, 1);
}

/// The item of each piece.
Ids items_in(const ExpertQueue::Unit& unit) {
  Ids ids;
  for (const ExpertQueue::Piece& piece : unit.pieces) ids.push_back(piece.item);
  return ids;
}

TEST(ExpertQueue, LetsASmallItemOvertakeALongOneAfterOneUnit) {
  for (const int layer : {0, 1}) {
    ExpertQueue queue(kUnitCost, kUnitCost);
    add(queue, 1, 0, item_of(0, 64, kLong));
    EXPECT_EQ(items_in(queue.take_unit()), (Ids{1, 1}));
    add(queue, 2, 1, item_of(layer, 4, 1));
    const ExpertQueue::Unit unit = queue.take_unit();
    EXPECT_EQ(items_in(unit), (Ids{2, 2, 2, 2})) << "the long item must not ride along";
    EXPECT_EQ(unit.finished, Ids{2});
    EXPECT_EQ(queue.take_unit().pieces.at(0).expert, 2);
  }
}

TEST(ExpertQueue, GivesALongItemEveryNinthUnitAmongEndlessSmallOnes) {
  ExpertQueue queue(kUnitCost, kUnitCost);
  add(queue, 0, 0, item_of(0, 64, kLong));
  std::vector<int> turns;
  bool small_is_waiting = false;
  for (int turn = 1; turn <= 40; ++turn) {
    if (!small_is_waiting) add(queue, turn, 1, item_of(1, 1, 2 * kLong, turn));
    small_is_waiting = queue.take_unit().pieces.at(0).item == 0;
    if (small_is_waiting) turns.push_back(turn);
  }
  EXPECT_EQ(turns, (std::vector{9, 18, 27, 36}));
}

TEST(ExpertQueue, MergesItemsOfLikeSizeAtOneLayerExpertByExpert) {
  ExpertQueue queue(kUnitCost, kUnitCost);
  add(queue, 1, 0, item_of(3, 3, 1));
  add(queue, 2, 1, item_of(3, 3, 5));
  add(queue, 3, 2, item_of(4, 3, 1));
  const ExpertQueue::Unit unit = queue.take_unit();
  EXPECT_EQ(items_in(unit), (Ids{1, 2, 1, 2, 1, 2}));
  EXPECT_EQ(unit.finished, (Ids{1, 2}));
  EXPECT_EQ(items_in(queue.take_unit()), (Ids{3, 3, 3}));
  EXPECT_TRUE(queue.empty());
}

TEST(ExpertQueue, DoesNotDelayTheLeadForExpertsThatOnlyAnItemBatchedWithItNeeds) {
  ExpertQueue queue(kUnitCost, kUnitCost);
  add(queue, 1, 0, item_of(0, 3, 1));
  add(queue, 2, 1, item_of(0, 2, 1));
  const ExpertQueue::Unit unit = queue.take_unit();
  EXPECT_EQ(items_in(unit), (Ids{1, 2, 1, 2}));
  EXPECT_EQ(unit.finished, Ids{2});
}

TEST(ExpertQueue, MergesTheChunksOfOneTransferButNotTheTransfersOfOnePeer) {
  ExpertQueue queue(kEndless, kEndless);
  add(queue, 1, 0, item_of(0, 2, kLong, 1));
  add(queue, 2, 0, item_of(0, 2, kLong, 1));
  add(queue, 3, 0, item_of(0, 2, 1, 2));
  EXPECT_EQ(items_in(queue.take_unit()), (Ids{1, 2, 1, 2}));
  EXPECT_EQ(items_in(queue.take_unit()), (Ids{3, 3}));
}

// A channel hands over its slots in rotation, and not in the order in which they were published.
TEST(ExpertQueue, RunsAPeersTransfersInTheOrderSentHoweverTheyArrive) {
  ExpertQueue queue(kUnitCost, kUnitCost);
  for (const int transfer : {3, 1, 2}) add(queue, transfer, 0, item_of(0, 1, kLong - transfer, transfer));
  for (const ItemId id : {1, 2, 3}) EXPECT_EQ(queue.take_unit().finished, Ids{id});
}

exchange::wire::Item of_prefill(exchange::wire::Item item) {
  item.step = StepKind::prefill;
  return item;
}

TEST(ExpertQueue, LetsAPeersDecodePassItsOwnPrefillWhoseUnitsThenGrowBack) {
  ExpertQueue queue(kUnitCost, 4 * kUnitCost);
  add(queue, 1, 0, of_prefill(item_of(0, 64, kLong, 1)));
  EXPECT_EQ(queue.take_unit().pieces.size(), 8U);
  add(queue, 2, 0, item_of(0, 1, 1, 2));
  EXPECT_EQ(queue.take_unit().finished, Ids{2});
  for (const std::size_t experts : {2, 2, 3, 4, 6, 8, 8}) EXPECT_EQ(queue.take_unit().pieces.size(), experts);
}

TEST(ExpertQueue, CutsAnExpertThatWouldFillSeveralUnits) {
  ExpertQueue queue(1000, 1000);
  add(queue, 1, 0, item_of(0, 1, 2500));
  for (const auto& [first_route, routes] : {std::pair(0, 1000), {1000, 1000}, {2000, 500}}) {
    const ExpertQueue::Piece piece = queue.take_unit().pieces.at(0);
    EXPECT_EQ(std::pair(piece.first_route, piece.routes), std::pair(first_route, routes));
  }
  EXPECT_TRUE(queue.empty());
}

/// Random traffic from a few peers, with the books kept route by route.
class Traffic {
 public:
  explicit Traffic(int seed) : random_(seed) {}

  void run() {
    for (ItemId id = 0; (id < 100 || !queue_.empty()) && !testing::Test::HasFailure(); ++id) {
      if (id < 100) arrive(id);
      if (random_below(3) > 0) take_unit();
    }
    EXPECT_TRUE(open_.empty());
  }

 private:
  struct Open {
    int peer = 0;
    exchange::wire::Item item;
    std::map<int, std::pair<int, int>> routes_left;  // by expert: the first, and how many
  };

  int random_below(int count) { return static_cast<int>(random_() % count); }

  void arrive(ItemId id) {
    Open& open = open_[id];
    open.peer = random_below(kPeers.size());
    if (random_below(3) > 0) ++transfers_[open.peer];
    open.item = {.transfer = transfers_[open.peer], .layer = transfers_[open.peer] % 2};
    const int max_routes = 1 << random_below(9);
    for (int expert = random_below(4); expert < 16; expert += 1 + random_below(6)) {
      const int routes = 1 + random_below(max_routes);
      open.item.groups.push_back({expert, routes});
      open.routes_left[expert] = {open.item.routes, routes};
      open.item.routes += routes;
    }
    add(queue_, id, open.peer, open.item);
  }

  bool is_oldest_of_its_peer(const Open& open) const {
    return std::ranges::none_of(open_, [&](const auto& other) {
      return other.second.peer == open.peer && other.second.item.transfer < open.item.transfer;
    });
  }

  void take_unit() {
    const ExpertQueue::Unit unit = queue_.take_unit();
    ASSERT_FALSE(unit.pieces.empty());
    ASSERT_TRUE(std::ranges::is_sorted(unit.pieces, {}, &ExpertQueue::Piece::expert));
    Ids finished;
    for (const auto& [id, expert, first_route, routes] : unit.pieces) {
      Open& open = open_.at(id);
      ASSERT_EQ(open.item.layer, open_.at(unit.pieces[0].item).item.layer);
      ASSERT_TRUE(is_oldest_of_its_peer(open));
      ASSERT_EQ(open.routes_left[expert], std::pair(first_route, routes)) << "all of an expert's, and once";
      open.routes_left.erase(expert);
      if (open.routes_left.empty()) finished.push_back(id);
    }
    ASSERT_TRUE(std::ranges::is_permutation(unit.finished, finished));
    for (const ItemId id : finished) open_.erase(id);
  }

  std::mt19937 random_;
  ExpertQueue queue_{static_cast<double>(1 << random_below(12)), 4096};
  std::array<int, kPeers.size()> transfers_{};
  std::map<ItemId, Open> open_;
};

TEST(ExpertQueue, RunsEveryRouteOnceAndReadsNoExpertTwiceForOneItem) {
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Traffic(seed).run();
  }
}

}  // namespace
}  // namespace cleave::scheduler

#include "placement/moves.hpp"

#include <set>

#include <gmock/gmock.h>

#include "base/arithmetic.hpp"

namespace cleave::placement {
namespace {

using testing::ElementsAre;

constexpr int kMovedLayers = 6;
constexpr int kMovedExperts = 14;
constexpr std::int64_t kAmpleRoom = 1000;

/// Every expert takes one byte, and every partition has a machine of its own.
class Moves : public testing::Test {
 protected:
  Placement start(const PlacementOptions& options, int newcomers) {
    Placement placement(layers, options);
    for (; newcomers > 0; --newcomers) placement = with_new_partition(placement);
    parties.clear();
    for (int partition = 0; partition < placement.ffn_ranks(); ++partition) {
      parties.push_back({.is_new = partition >= options.ffn_ranks,
                         .may_give = true,
                         .may_take = true,
                         .machine = partition,
                         .room_bytes = kAmpleRoom});
    }
    return placement;
  }

  void leave(int partition) { parties[partition] = {.leaves = true, .machine = partition}; }

  /// Without the attention rank's.
  std::vector<std::int64_t> held(const Placement& placement) const {
    std::vector<std::int64_t> all = placement.bytes_by_holder(bytes);
    all.pop_back();
    return all;
  }
  Placement moved(const Placement& placement) const { return move_experts(placement, bytes, parties); }

  std::vector<ExpertLayer> layers{kMovedLayers, {kMovedExperts, 2, false, 1, 1}};
  ExpertBytes bytes{kMovedLayers, std::vector<std::int64_t>(kMovedExperts + 1, 1)};
  std::vector<Party> parties;
};

TEST_F(Moves, NewcomersTakeAnEqualShareOfEachLayer) {
  const Placement after = moved(start({.ffn_ranks = 2}, 2));
  EXPECT_THAT(held(after), ElementsAre(21, 21, 21, 21));
  EXPECT_EQ(after.version(), 2);
  for (int layer = 0; layer < kMovedLayers; ++layer) {
    std::vector<int> counts(4);
    for (int expert = 0; expert < kMovedExperts; ++expert) ++counts[after.holders(layer, expert).front()];
    EXPECT_THAT(counts, testing::Each(testing::AnyOf(3, 4)));
  }
}

TEST_F(Moves, APartitionLeavesWholeOrNotAtAll) {
  const Placement before = start({.ffn_ranks = 3}, 0);
  leave(0);
  parties[1].room_bytes = 20;
  parties[2].room_bytes = 8;
  EXPECT_THAT(held(moved(before)), ElementsAre(0, 48, 36));
  parties[2].room_bytes = 7;
  EXPECT_EQ(moved(before), before);
}

TEST_F(Moves, NoExpertChangesItsKernels) {
  const Placement before = start({.ffn_ranks = 2}, 1);
  parties[0].kernels = "avx512";
  EXPECT_THAT(held(moved(before)), ElementsAre(42, 21, 21));
  parties[0].leaves = true;
  parties[0].may_take = false;
  EXPECT_THAT(held(moved(before)), ElementsAre(42, 21, 21));
}

TEST_F(Moves, KeepCopiesAndRoomAndMoveOnlyWhatTheyMust) {
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    auto roll = [&, draw = 0](int sides) mutable {
      return static_cast<int>(random_bits(seed, draw++) % sides);
    };
    const int ranks = 1 + roll(4);
    const Placement before = start({ranks, 1 + roll(ranks), roll(2) == 0}, roll(3));
    for (Party& party : parties) party.room_bytes = roll(2) == 0 ? kAmpleRoom : roll(40);
    if (parties.back().is_new) parties.back().machine = roll(ranks + 1);
    const int leaver = roll(2) == 0 ? roll(ranks) : -1;
    if (leaver >= 0) leave(leaver);

    const Placement after = moved(before);
    ASSERT_TRUE(after.succeeds(before));
    const std::vector<std::int64_t> during = held(union_of(before, after, 0));
    for (int partition = 0; partition < after.ffn_ranks(); ++partition) {
      const std::int64_t loaded = during[partition] - held(before)[partition];
      EXPECT_LE(loaded, parties[partition].room_bytes);
      EXPECT_TRUE(loaded == 0 || parties[partition].is_new || leaver >= 0);
    }
    for (int layer = 0; layer < kMovedLayers; ++layer) {
      for (int expert = 0; expert < kMovedExperts; ++expert) {
        const std::span<const int> holders = after.holders(layer, expert);
        std::set<int> machines;
        for (const int holder : holders) machines.insert(parties[holder].machine);
        EXPECT_EQ(std::set(holders.begin(), holders.end()).size(), before.holders(layer, expert).size());
        EXPECT_TRUE(machines.size() == holders.size() || leaver >= 0);
      }
    }
  }
}

}  // namespace
}  // namespace cleave::placement

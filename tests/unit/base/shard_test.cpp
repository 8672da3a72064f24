#include "base/shard.hpp"

#include <random>

#include <gmock/gmock.h>

namespace cleave {
namespace {

using testing::ElementsAre;

TEST(Shard, CutsInProportionToTheShares) {
  EXPECT_THAT((Shard{0, 3}.cut(8).edges), ElementsAre(0, 3, 5, 8));
  EXPECT_THAT((Shard{0, 3, {2, 1, 1}}.cut(8).edges), ElementsAre(0, 4, 6, 8));
  EXPECT_THAT((Shard{0, 3, {1000, 1, 1}}.cut(8).edges), ElementsAre(0, 6, 7, 8));
  EXPECT_THAT((Shard{0, 4, {1, 1, 1, 1000}}.cut(2).edges), ElementsAre(0, 1, 2, 2, 2));
  EXPECT_THAT((Shard{0, 3}.cut_outputs(100).edges), ElementsAre(0, 32, 80, 100));
}

TEST(Shard, EveryItemHasOneOwnerAndEveryShardHoldsOne) {
  std::mt19937 generator(1);
  const auto up_to = [&](int most) { return std::uniform_int_distribution(1, most)(generator); };
  for (int trial = 0; trial < 1000; ++trial) {
    Shard group{0, up_to(9)};
    while (std::ssize(group.shares) < group.count) group.shares.push_back(up_to(1 << up_to(16)));
    const int items = up_to(1 << up_to(18));
    int next = 0;
    for (int index = 0; index < group.count; ++index) {
      const Cut cut = group.peer(index).cut_outputs(items);
      ASSERT_EQ(cut.own().first, next);
      ASSERT_EQ(cut.own().count > 0, index < items);
      ASSERT_TRUE(cut.held().first >= 0 && cut.held().count > 0 && cut.held().end() <= items);
      next = cut.own().end();
    }
    ASSERT_EQ(next, items);
  }
}

}  // namespace
}  // namespace cleave

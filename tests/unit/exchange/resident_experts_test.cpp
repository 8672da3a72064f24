#include "exchange/resident_experts.hpp"

#include <random>

#include <gmock/gmock.h>

namespace cleave::exchange {
namespace {

using testing::ElementsAre;

constexpr placement::ExpertLayer kRoutedLayer{.experts = 8, .routes_per_token = 2, .shared_parameters = 1};
constexpr placement::ExpertLayer kTokenRoutedLayer{
    .experts = 8, .routes_per_token = 2, .routes_by_token = true};

Expert blank_expert() { return {.up = std::make_unique<Weight>()}; }

TEST(ResidentSlots, AreSpreadEvenlyOverTheLayersThatTravel) {
  const std::vector<placement::ExpertLayer> layers = {
      {.experts = 1, .routes_per_token = 1, .stays_on_attention = true}, kTokenRoutedLayer, kRoutedLayer};
  const placement::ExpertBytes bytes = {
      {10}, std::vector<std::int64_t>(8, 10), {10, 10, 10, 10, 10, 10, 10, 10, 99}};
  EXPECT_THAT(resident_slots(layers, bytes, 9), ElementsAre(0, 0, 0));
  EXPECT_THAT(resident_slots(layers, bytes, 59), ElementsAre(0, 3, 2));
  EXPECT_THAT(resident_slots(layers, bytes, 1000), ElementsAre(0, 8, 8));
}

TEST(ResidentSlots, PassOverALayerWhoseExpertsCouldNotTakeEachOthersMemory) {
  const std::vector<placement::ExpertLayer> layers = {{.experts = 2, .routes_per_token = 1},
                                                      {.experts = 2, .routes_per_token = 2}};
  EXPECT_THAT(resident_slots(layers, {{10, 20}, {10, 20}}, 1000), ElementsAre(0, 2));
}

class Residents : public testing::Test {
 protected:
  void route(int layer, int expert, int routes) { residents.count(layer, std::vector(routes, expert)); }

  /// Returns the residents of the second layer, once no swap is worth making.
  std::vector<int> settle() {
    for (; const std::optional<ResidentExperts::Swap> swap = residents.best_swap(); ++swaps) {
      residents.evict(*swap);
      residents.admit(*swap, blank_expert());
    }
    std::vector<int> found;
    for (int expert = 0; expert < kRoutedLayer.experts; ++expert) {
      if (held.has(1, expert)) found.push_back(expert);
    }
    return found;
  }

  std::vector<placement::ExpertLayer> layers = {kTokenRoutedLayer, kRoutedLayer};
  std::vector<int> slots = {2, 2};
  placement::Placement placement{layers, {.ffn_ranks = 1}};
  HeldExperts held{placement, placement.attention_holder(), [](int, int) { return blank_expert(); }, slots};
  ResidentExperts residents{layers, slots, held};
  int swaps = 0;
};

TEST_F(Residents, TheHottestReplaceTheColdest) {
  route(1, 0, 100);
  route(1, 5, 200);
  route(1, 6, 50);
  route(1, 8, 350);  // the shared one
  EXPECT_EQ(residents.take_served_routes(), 100);
  EXPECT_THAT(settle(), ElementsAre(0, 5));
  EXPECT_EQ(swaps, 1);
}

TEST_F(Residents, OldUseIsForgotten) {
  for (int round = 0; round < 1000; ++round) {
    for (const int expert : {2, 3}) route(1, expert, 100);
  }
  EXPECT_THAT(settle(), ElementsAre(2, 3));
  for (int round = 0; round < 50; ++round) {
    for (const int expert : {6, 7}) route(1, expert, 100);
  }
  EXPECT_THAT(settle(), ElementsAre(6, 7));
}

TEST_F(Residents, EvenUseHardlyEverSwaps) {
  std::mt19937 random(1);
  for (int token = 0; token < 100'000; ++token) {
    route(1, static_cast<int>(random() % kRoutedLayer.experts), 1);
    settle();
  }
  EXPECT_LE(swaps, 3);
}

TEST_F(Residents, ALayerThatRoutesByTokenLeavesNoTrace) {
  route(0, 0, 10);
  route(0, 5, 1000);
  residents.count_tokens(0, 10);
  EXPECT_EQ(residents.take_served_routes(), 0);
  EXPECT_FALSE(residents.best_swap());
}

}  // namespace
}  // namespace cleave::exchange

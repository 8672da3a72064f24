#include "placement/shares.hpp"

#include <numeric>
#include <set>

#include <gtest/gtest.h>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace cleave::control {
namespace {

constexpr int kLayers = 12;
constexpr std::int64_t kLargestExpert = 200;

/// Layers of 7 experts and a shared one, in sizes that the parameters do not tell.
class SharesWithinLimits : public testing::Test {
 protected:
  SharesWithinLimits() {
    for (int layer = 0; layer < kLayers; ++layer)
      bytes.emplace_back(8, layer % 3 == 0 ? kLargestExpert : 100);
  }

  std::vector<std::int64_t> held_within(const std::vector<std::int64_t>& limits, bool shared_on_ffn) const {
    return place(limits, {static_cast<int>(limits.size()), 1, shared_on_ffn}).bytes_by_holder(bytes);
  }

  placement::Placement place(const std::vector<std::int64_t>& limits,
                             const placement::PlacementOptions& options) const {
    return placement::place_within(limits, layers, bytes, options);
  }

  static constexpr std::int64_t kSharedBytes = 4 * kLargestExpert + 800;
  static constexpr std::int64_t kRoutedBytes = 7 * kSharedBytes;
  std::vector<placement::ExpertLayer> layers{kLayers, {7, 2, false, 1, 1}};
  placement::ExpertBytes bytes;
};

TEST_F(SharesWithinLimits, NoRankPassesItsLimitAndEveryExpertIsHeld) {
  for (int seed = 0; seed < 300; ++seed) {
    const int ranks = 2 + seed % 5;
    const bool shared_on_ffn = seed % 2 == 0;
    std::vector<std::int64_t> limits(ranks);
    for (int rank = 0; rank < ranks; ++rank)
      limits[rank] = 1 + static_cast<std::int64_t>(random_bits(seed, rank) % 100);
    const std::int64_t total = std::reduce(limits.begin(), limits.end());
    for (std::int64_t& limit : limits)
      limit = limit * kRoutedBytes / total + 2 * kLargestExpert + (shared_on_ffn ? kSharedBytes : 0);
    if (seed % 3 == 0) limits.back() = 0;

    const std::vector<std::int64_t> held = held_within(limits, shared_on_ffn);
    for (int rank = 0; rank < ranks; ++rank)
      EXPECT_TRUE(limits[rank] == 0 || held[rank] <= limits[rank]) << seed;
    EXPECT_EQ(std::reduce(held.begin(), held.end()),
              kRoutedBytes + kSharedBytes * (shared_on_ffn ? ranks : 1));
  }
}

TEST_F(SharesWithinLimits, CopiesAreOnAsManyRanksAndMachinesAsCanBe) {
  for (int seed = 0; seed < 500; ++seed) {
    placement::PlacementOptions options{2 + seed % 7};
    options.copies = 2 + static_cast<int>(random_bits(seed, 100) % (options.ffn_ranks - 1));
    for (int rank = 0; rank < options.ffn_ranks; ++rank)
      options.machines.push_back(static_cast<int>(random_bits(seed, rank) % options.ffn_ranks));
    const std::size_t machines = std::set(options.machines.begin(), options.machines.end()).size();

    for (const auto& [holders, experts] :
         place(std::vector<std::int64_t>(options.ffn_ranks), options).holder_sets()) {
      ASSERT_EQ(std::set(holders.begin(), holders.end()).size(), options.copies) << seed;
      std::set<int> used;
      for (const int holder : holders) used.insert(options.machines[holder]);
      ASSERT_GE(used.size(), machines >= holders.size() ? holders.size() : std::min<std::size_t>(machines, 2))
          << seed;
    }
  }
}

TEST_F(SharesWithinLimits, CopiesShareAMachineSoonerThanPassALimit) {
  const placement::PlacementOptions options{.ffn_ranks = 3, .copies = 2, .machines = {0, 0, 1}};
  EXPECT_EQ(place({0, 0, 0}, options).bytes_by_holder(bytes)[2], kRoutedBytes);
  EXPECT_LE(place({0, 0, kRoutedBytes / 2}, options).bytes_by_holder(bytes)[2], kRoutedBytes / 2);
  EXPECT_THROW(place({0, kRoutedBytes / 3, kRoutedBytes / 2}, options), Error);
}

TEST_F(SharesWithinLimits, ARankTooSmallForAnyExpertHoldsNone) {
  EXPECT_EQ(held_within({99, 0}, false)[0], 0);
}

TEST_F(SharesWithinLimits, WhatCannotFitIsRefused) {
  EXPECT_THROW(held_within({kRoutedBytes / 2, kRoutedBytes / 2 - 1}, false), Error);
  EXPECT_THROW(held_within({kSharedBytes - 1, 0}, true), Error);
}

}  // namespace
}  // namespace cleave::control

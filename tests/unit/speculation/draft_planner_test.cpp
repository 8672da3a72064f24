#include "speculation/draft_planner.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>

#include <gmock/gmock.h>

namespace cleave::speculation {
namespace {

/// A machine with noisy step times, and sequences whose draft tokens are each accepted with one chance.
struct World {
  std::function<double(int rows)> step_seconds;
  double acceptance = 0;
  int sequences = 1;
  double pass_seconds = 0;  // if the drafts are a model's

  Offer offer(int tokens, bool is_forecast) const {
    Offer drafted{.is_forecast = is_forecast};
    for (int depth = 1; depth <= tokens; ++depth) drafted.chances.push_back(std::pow(acceptance, depth));
    return drafted;
  }

  double expected_tokens(int length) const {
    return (1 - std::pow(acceptance, length + 1)) / (1 - acceptance);
  }

  double speed_at(int length) const {
    return sequences * expected_tokens(length) /
           (step_seconds(sequences * (1 + length)) + length * pass_seconds);
  }

  /// The planner's speed from a cold start, as a share of that of the best fixed length.
  double share_of_best() const {
    DraftPlanner planner({}, 1);
    std::mt19937 random(1);
    double tokens = 0;
    double seconds = 0;
    for (int step = 0; step < 1000; ++step) {
      std::vector offers(sequences, offer(SpeculationOptions::kMaxChosenTokens, pass_seconds > 0));
      std::vector<int> lengths = planner.choose(offers, sequences, 1024);
      const int depth = pass_seconds > 0 ? std::ranges::max(lengths) : 0;
      if (depth > 0) {
        std::ranges::transform(lengths, offers.begin(), [&](int length) { return offer(length, false); });
        lengths = planner.choose(offers, sequences, 1024);
      }
      int rows = sequences;
      for (const int length : lengths) {
        rows += length;
        tokens += expected_tokens(length);
      }
      const double noise =
          (random() % 50 == 0 ? 3 : 1) * (0.95 + 0.001 * static_cast<double>(random() % 100));
      planner.record(sequences, rows, noise * step_seconds(rows), depth, depth * pass_seconds);
      seconds += step_seconds(rows) + depth * pass_seconds;
    }
    double best = 0;
    for (int length = 0; length <= SpeculationOptions::kMaxChosenTokens; ++length)
      best = std::max(best, speed_at(length));
    return tokens / seconds / best;
  }
};

TEST(DraftPlanner, ComesCloseToTheBestLengthOnAnyMachine) {
  const std::vector<std::function<double(int)>> machines = {
      [](int rows) { return 1 + 0.01 * rows; },            // a GPU
      [](int rows) { return 0.7 + 0.3 * rows; },           // each row reads its own experts
      [](int rows) { return std::max(4.0, 1.0 * rows); },  // arithmetic soon binds
      [](int rows) { return 1.0 * rows; }};                // no draft ever pays
  for (std::size_t machine = 0; machine < machines.size(); ++machine) {
    for (const double acceptance : {0.02, 0.3, 0.6, 0.85, 0.99}) {
      for (const int sequences : {1, 32}) {
        for (const double pass_share : {0.0, 0.05, 0.5}) {
          const World world{machines[machine], acceptance, sequences,
                            pass_share * machines[machine](sequences)};
          EXPECT_GT(world.share_of_best(), 0.93)
              << "machine " << machine << ", acceptance " << acceptance << ", " << sequences
              << " sequences, passes of " << pass_share;
        }
      }
    }
  }
}

TEST(DraftPlanner, GivesScarceRowsToTheLikeliestTokens) {
  const std::vector<Offer> offers = {{{0.9, 0.5, 0.2}}, {}, {{0.99, 0.98, 0.97}}};
  EXPECT_THAT(DraftPlanner({}, 1).choose(offers, 3, 4), testing::ElementsAre(1, 0, 3));
  EXPECT_THAT(DraftPlanner({}, 1).choose(offers, 3, 0), testing::ElementsAre(0, 0, 0));
}

TEST(DraftPlanner, TakesDraftsOfAFixedLengthWhole) {
  const std::vector<Offer> offers = {{{0.01, 0.001}}, {{0.01, 0.001}, /*is_forecast=*/true}};
  EXPECT_THAT(DraftPlanner({.fixed_tokens = 2}, 1).choose(offers, 2, 64), testing::ElementsAre(2, 2));
}

TEST(DraftPlanner, GivesDraftsToNoMoreSequencesThanItMay) {
  const Offer likely{{0.9, 0.8}};
  const std::vector<Offer> offers = {likely, {}, likely, likely};
  EXPECT_THAT(DraftPlanner({.fixed_tokens = 2}, 1, 2).choose(offers, 4, 100),
              testing::ElementsAre(2, 0, 2, 0));
}

}  // namespace
}  // namespace cleave::speculation

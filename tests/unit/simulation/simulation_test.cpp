#include "simulation/simulation.hpp"

#include <cstdlib>
#include <sstream>

#include <gtest/gtest.h>
#include <unistd.h>

#include "base/mapping.hpp"

namespace cleave::simulation {
namespace {

/// For a child process, so that even a crash or an endless step is reported with its seed, and the ranks'
/// log is shown only on failure.
[[noreturn]] void simulate_and_exit(std::uint64_t first, std::uint64_t last, Strikes& strikes,
                                    Bug bug = Bug::none, bool may_vary = true) {
  constexpr unsigned kSecondsUntilStuck = 120;
  std::uint64_t seed = first;
  try {
    for (; seed <= last; ++seed) {
      ::alarm(kSecondsUntilStuck);
      simulate(seed, strikes, bug, may_vary);
    }
  } catch (const std::exception& error) {
    std::cerr << "seed " << seed << " failed: " << error.what() << '\n';
    std::exit(EXIT_FAILURE);
  }
  std::exit(EXIT_SUCCESS);
}

TEST(Simulation, EveryRequestGetsItsSoloBitsWhateverStrikesWhenever) {
  const char* chosen = std::getenv("CLEAVE_SEEDS");
  std::istringstream range(chosen != nullptr ? chosen : "1-600");
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  ASSERT_TRUE(range >> first && range.get() == '-' && range >> last && first <= last)
      << "CLEAVE_SEEDS must be a range, such as 1-10000";
  const Mapping shared = map_shared(sizeof(Strikes));
  Strikes& strikes = *new (shared.get()) Strikes{};
  for (std::uint64_t seed = first; seed <= last; ++seed) {
    ASSERT_EXIT(simulate_and_exit(seed, seed, strikes), testing::ExitedWithCode(EXIT_SUCCESS), "")
        << "repeat it with CLEAVE_SEEDS=" << seed << '-' << seed;
  }

  constexpr std::uint64_t kSeedsToReachEveryMoment = 600;
  for (int moment = 0; moment < kMoments && last - first + 1 >= kSeedsToReachEveryMoment; ++moment) {
    for (const Fault fault : {Fault::crash, Fault::stall, Fault::hang})
      EXPECT_GT(strikes[moment][static_cast<int>(fault)], 0)
          << "moment " << moment << ", fault " << static_cast<int>(fault);
  }
}

// A replacement that overtakes its host's last message, the rows of a requeued request that kill ranks during
// another's isolation, and a first link whose end dies after a stall.
TEST(Simulation, SurvivesRareRaces) {
  Strikes strikes{};
  for (const std::uint64_t seed : {765, 6244, 8283}) {
    EXPECT_EXIT(simulate_and_exit(seed, seed, strikes, Bug::none, /*may_vary=*/false),
                testing::ExitedWithCode(EXIT_SUCCESS), "")
        << seed;
  }
}

TEST(Simulation, RunsShortOfPages) {
  Strikes strikes{};
  EXPECT_EXIT(simulate_and_exit(1, 30, strikes), testing::ExitedWithCode(EXIT_SUCCESS), "preempts");
}

TEST(Simulation, AcceptsAPartOfSomeDrafts) {
  Strikes strikes{};
  EXPECT_EXIT(simulate_and_exit(1, 30, strikes), testing::ExitedWithCode(EXIT_SUCCESS), "accepted 2 of 3");
}

TEST(Simulation, CatchesPlantedBugs) {
  const std::vector<std::pair<Bug, const char*>> bugs = {
      {Bug::changes_a_reply, "failed: request [0-9]+ departs from its solo run"},
      {Bug::forgets_progress, "failed: request [0-9]+ (departs from its solo run|failed)"},
      {Bug::forgets_to_cancel, "failed: request [0-9]+ had an update after its end"},
      {Bug::forgets_to_close, "failed: (a rank has [0-9]+ links|still waiting)"},
      {Bug::forgets_to_switch, "failed: rows came for an expert that had left"},
      {Bug::forgets_to_stop, "failed: (still waiting|two processes were to share slot)"},
  };
  Strikes strikes{};
  for (const auto& [bug, symptom] : bugs)
    EXPECT_EXIT(simulate_and_exit(1, 300, strikes, bug), testing::ExitedWithCode(EXIT_FAILURE), symptom);
}

}  // namespace
}  // namespace cleave::simulation

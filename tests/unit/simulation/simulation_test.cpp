#include "simulation/simulation.hpp"

#include <cstdlib>
#include <sstream>

#include <gtest/gtest.h>
#include <unistd.h>

namespace cleave::simulation {
namespace {

/// For a child process, so that even a crash or an endless step is reported with its seed, and the ranks'
/// log is shown only on failure.
[[noreturn]] void simulate_and_exit(std::uint64_t first, std::uint64_t last) {
  constexpr unsigned kSecondsUntilStuck = 120;
  ::alarm(kSecondsUntilStuck);
  for (std::uint64_t seed = first; seed <= last; ++seed) simulate(seed);
  std::exit(EXIT_SUCCESS);
}

TEST(Simulation, EveryRequestGetsItsSoloBitsAndEveryPageComesBack) {
  const char* chosen = std::getenv("CLEAVE_SEEDS");
  std::istringstream range(chosen != nullptr ? chosen : "1-300");
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  ASSERT_TRUE(range >> first && range.get() == '-' && range >> last && first <= last)
      << "CLEAVE_SEEDS must be a range, such as 1-5000";
  for (std::uint64_t seed = first; seed <= last; ++seed) {
    ASSERT_EXIT(simulate_and_exit(seed, seed), testing::ExitedWithCode(EXIT_SUCCESS), "")
        << "repeat it with CLEAVE_SEEDS=" << seed << '-' << seed;
  }
}

TEST(Simulation, RunsShortOfPages) {
  EXPECT_EXIT(simulate_and_exit(1, 30), testing::ExitedWithCode(EXIT_SUCCESS), "preempts");
}

}  // namespace
}  // namespace cleave::simulation

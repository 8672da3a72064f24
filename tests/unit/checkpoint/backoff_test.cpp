#include <gtest/gtest.h>

#include "checkpoint/hub/retry.hpp"

namespace cleave::hub {
namespace {

using namespace std::chrono_literals;

TransientError failure_asking_for(std::optional<std::chrono::seconds> wait) {
  TransientError error("a failure");
  error.asked_wait = wait;
  return error;
}

TEST(Backoff, WaitsOutMinutesAndTriesTwiceInEach) {
  Backoff backoff({kLongWait, kLongWait});
  Backoff::Pause waited{};
  while (const auto pause = backoff.pause_after(failure_asking_for({}))) {
    EXPECT_LE(*pause, 30s);
    waited += *pause;
  }
  EXPECT_GT(waited, 14min);
  EXPECT_LE(waited, 15min);
}

TEST(Backoff, CountsRateLimitsApartFromOutages) {
  Backoff backoff({kBriefWait, kLongWait});
  for (int window = 0; window < 3; ++window) EXPECT_EQ(backoff.pause_after(failure_asking_for(5min)), 5min);
  EXPECT_EQ(backoff.pause_after(failure_asking_for({})), 250ms);
  EXPECT_EQ(backoff.pause_after(failure_asking_for(0s)), std::nullopt);
}

}  // namespace
}  // namespace cleave::hub

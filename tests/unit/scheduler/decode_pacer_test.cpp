#include "scheduler/decode_pacer.hpp"

#include <algorithm>
#include <cmath>

#include <gtest/gtest.h>

namespace cleave::scheduler {
namespace {

/// A replica whose prefill runs in turns of a fixed length, for as long as no decode step is due.
struct Replica {
  double turn = 0;
  double now = 0;
  DecodePacer pacer = warm_pacer();

  static DecodePacer warm_pacer() {
    DecodePacer pacer;
    for (int step = 0; step < 8; ++step) pacer.record_step(step, step + 1);
    pacer.reset(0);
    return pacer;
  }

  /// Returns how long the step had to wait.
  double decode(double seconds) {
    const double wait = std::ceil(std::max(pacer.due_at() - now, 0.0) / turn) * turn;
    pacer.record_step(now + wait, now + wait + seconds);
    now += wait + seconds;
    return wait;
  }
};

TEST(DecodePacer, GivesStreamsAQuarterOfTheTimeHoweverLongATurnIs) {
  for (const double turn : {0.1, 2.0, 7.0}) {
    Replica replica{turn};
    for (int step = 0; step < 1000; ++step) EXPECT_LE(replica.decode(1), 3 + turn);
    EXPECT_NEAR(replica.now, 4000, 4 + turn);
  }
}

TEST(DecodePacer, LetsAReplyUseABoundedBurstOfWhatStreamsLeftUnused) {
  Replica replica{.turn = 1, .now = 1e6};
  for (int step = 0; step <= DecodePacer::kBurstSteps; ++step) EXPECT_EQ(replica.decode(1), 0);
  EXPECT_EQ(replica.decode(1), 3);
}

TEST(DecodePacer, SavesNothingWhileNoPromptWaits) {
  Replica replica{.turn = 1, .now = 1e6};
  replica.pacer.reset(replica.now);
  replica.decode(1);
  EXPECT_EQ(replica.decode(1), 3);
}

TEST(DecodePacer, DoesNotChargeAStreamForAnOutage) {
  Replica replica{1};
  replica.decode(1);
  replica.decode(600);
  EXPECT_EQ(replica.decode(1), 3);

  DecodePacer fresh;
  fresh.record_step(0, 600);
  EXPECT_EQ(fresh.due_at(), 600);
}

}  // namespace
}  // namespace cleave::scheduler

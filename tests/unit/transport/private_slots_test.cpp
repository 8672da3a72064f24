#include "transport/private_slots.hpp"

#include <gtest/gtest.h>

namespace cleave::transport {
namespace {

TEST(PrivateSlots, ShowInterestOnlyWhileTheRankAsksOrSleeps) {
  PrivateSlots slots(64);
  EXPECT_FALSE(slots.take_interest());
  EXPECT_FALSE(slots.has_arrival());
  EXPECT_TRUE(slots.take_interest());
  EXPECT_FALSE(slots.take_interest());
  EXPECT_FALSE(slots.take_arrival());
  EXPECT_TRUE(slots.take_interest());

  slots.begin_wait();
  EXPECT_TRUE(slots.take_interest());
  EXPECT_TRUE(slots.take_interest());
  slots.end_wait(/*readable=*/false);
  EXPECT_FALSE(slots.take_interest());
}

}  // namespace
}  // namespace cleave::transport

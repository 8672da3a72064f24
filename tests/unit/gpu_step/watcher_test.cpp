#include <gtest/gtest.h>

#include "base/timing.hpp"
#include "cuda/nvshmem/channel.hpp"
#include "stand_in.hpp"

namespace cleave {
namespace {

TEST(NvshmemWatcher, LooksOnlyOnceAMillisecondWhileItsRankAwaitsNothing) {
  using namespace std::chrono_literals;
  const auto group = std::make_shared<cuda::NvshmemGroup>(cuda::NvshmemGroup::make_id(), 0, 1);
  const auto window = std::make_shared<cuda::SymmetricWindow>(group, 0, 2, 256);
  const auto near = cuda::open_nvshmem_channel(window, std::make_shared<cuda::Queue>(0), {0, 0, 1});
  const auto far = cuda::open_nvshmem_channel(window, std::make_shared<cuda::Queue>(0), {0, 1, 0});

  const Clock::time_point start = Clock::now();
  const int before = stand_in::copies_to_host();
  // News keeps the watcher from sleeping. An empty message has no head to copy.
  for (int message = 0; message < 100; ++message) {
    near->publish(0, 0);
    std::this_thread::sleep_for(500us);
  }
  const int looks = stand_in::copies_to_host() - before;
  EXPECT_LE(looks, (Clock::now() - start) / 1ms + 2);
  while (!far->receive()) std::this_thread::yield();
}

}  // namespace
}  // namespace cleave

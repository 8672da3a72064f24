#include <algorithm>
#include <array>
#include <thread>

#include <gtest/gtest.h>

#include "base/arithmetic.hpp"
#include "base/wakeup.hpp"
#include "transport/shared_memory.hpp"

namespace cleave {
namespace {

using namespace std::chrono_literals;

constexpr int kSlots = Channel::kSlots;
constexpr std::int64_t kSlotBytes = 512;
// A lost wake-up must hang the test, and not pass as a slow one.
constexpr std::chrono::milliseconds kForEver = 24h;

/// Both ends, over one mapping.
struct Window {
  Window() {
    const std::int64_t bytes = window_bytes_for(kSlotBytes);
    auto [first, second] = make_window(bytes);
    const Mapping memory = map_shared(bytes, first.memory.number());
    near = open_window(std::move(first), memory);
    far = open_window(std::move(second), memory);
  }

  std::shared_ptr<Channel> near, far;
};

using Wait = void (*)(const Channels&);

void sleep_until_news(const Channels& channels) { NewsWaiter().wait(channels, -1, kForEver); }
// ThreadSanitizer takes the doorbell for synchronisation. With this, it has only the window's atomics.
void yield(const Channels&) { std::this_thread::yield(); }

std::int64_t size_of_message(int number) { return 1 + random_bits(0, number) % kSlotBytes; }
std::byte byte_of_message(int number) { return static_cast<std::byte>(random_bits(1, number)); }

/// Answers each message with its complement.
void answer(const Channels& peers, int messages, Wait wait) {
  while (true) {
    for (const auto& peer : peers) {
      for (; const auto arrival = peer->receive(); --messages) {
        std::ranges::transform(arrival->bytes, peer->outbox(arrival->slot).begin(), std::bit_not());
        peer->publish(arrival->slot, std::ssize(arrival->bytes));
      }
    }
    if (messages == 0) return;
    wait(peers);
  }
}

/// Keeps `slots` messages in flight, and returns how many answers were right.
int ask(const std::shared_ptr<Channel>& channel, int messages, int slots, Wait wait) {
  std::array<int, kSlots> number_in_slot{};
  int sent = 0;
  const auto send = [&](int slot) {
    const int number = number_in_slot[slot] = sent++;
    std::ranges::fill(channel->outbox(slot).first(size_of_message(number)), byte_of_message(number));
    channel->publish(slot, size_of_message(number));
  };
  for (int slot = 0; slot < slots; ++slot) send(slot);

  int right = 0;
  for (int answered = 0; answered < messages;) {
    const auto arrival = channel->receive();
    if (!arrival) {
      wait({channel});
      continue;
    }
    const int number = number_in_slot[arrival->slot];
    right +=
        std::ranges::equal(arrival->bytes, std::vector(size_of_message(number), ~byte_of_message(number)));
    ++answered;
    if (sent < messages) send(arrival->slot);
  }
  return right;
}

void expect_round_trips(int messages, int slots, Wait wait) {
  const Window first;
  const Window second;
  const std::jthread server(answer, Channels{first.far, second.far}, 2 * messages, wait);
  const std::jthread other_client([&] { EXPECT_EQ(ask(second.near, messages, slots, wait), messages); });
  EXPECT_EQ(ask(first.near, messages, slots, wait), messages);
}

TEST(Window, CarriesMessagesOnAllSlotsBetweenThreadsThatSleep) {
  expect_round_trips(20000, kSlots, sleep_until_news);
}

TEST(Window, LosesNoWakeUpWhenNoLaterMessageWouldMakeUpForIt) {
  expect_round_trips(10000, 1, sleep_until_news);
}

TEST(Window, CarriesMessagesBetweenThreadsThatNeverSleep) { expect_round_trips(400, kSlots, yield); }

TEST(Window, HasAlignedSlotsThatDoNotOverlap) {
  auto [first, second] = make_window(window_bytes_for(kSlotBytes - 1));
  const std::array ends = {open_window(std::move(first)), open_window(std::move(second))};
  const auto mark = [](int side, int slot) { return static_cast<std::byte>(0x80 + side * kSlots + slot); };
  for (int side = 0; side < 2; ++side) {
    for (int slot = 0; slot < kSlots; ++slot) {
      const std::span<std::byte> outbox = ends[side]->outbox(slot);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(outbox.data()) % kCacheLineBytes, 0U);
      std::ranges::fill(outbox, mark(side, slot));
      ends[side]->publish(slot, kSlotBytes);
    }
  }
  for (int side = 0; side < 2; ++side) {
    int arrivals = 0;
    for (; const auto arrival = ends[1 - side]->receive(); ++arrivals) {
      EXPECT_EQ(std::ranges::count(arrival->bytes, mark(side, arrival->slot)), kSlotBytes);
    }
    EXPECT_EQ(arrivals, kSlots);
  }
}

TEST(Window, KeepsAClaimedSizeWithinTheSlot) {
  const Window window;
  for (const std::int64_t claimed : {std::int64_t{-1}, kSlotBytes + 1, std::int64_t{1} << 40}) {
    window.near->publish(0, claimed);
    const auto arrival = window.far->receive().value_or(Channel::Arrival{-1});
    EXPECT_EQ(arrival.slot, 0);
    EXPECT_EQ(std::ssize(arrival.bytes), claimed < 0 ? 0 : kSlotBytes);
  }
}

TEST(Window, DoesNotLetABusySlotHideAnother) {
  const Window window;
  window.near->publish(kSlots - 1, 1);
  bool seen = false;
  for (int turn = 0; turn < kSlots; ++turn) {
    window.near->publish(0, 1);
    seen |= window.far->receive().value_or(Channel::Arrival{}).slot == kSlots - 1;
  }
  EXPECT_TRUE(seen);
}

TEST(WaitForNews, WakesWhenAPeerIsLostAndStillDeliversItsLastMessage) {
  Window lost;
  const Window kept;
  const std::jthread peer([end = std::move(lost.near)]() mutable {
    std::this_thread::sleep_for(20ms);
    end.reset();
  });
  sleep_until_news({kept.far, lost.far});
  EXPECT_TRUE(lost.far->is_lost());
  EXPECT_FALSE(kept.far->is_lost());

  Window brief;
  brief.near->publish(1, 1);
  brief.near.reset();
  EXPECT_EQ(brief.far->receive().value_or(Channel::Arrival{}).slot, 1);
  sleep_until_news({brief.far});
  EXPECT_TRUE(brief.far->is_lost());
}

TEST(WaitForNews, SleepsOnOverALostChannelUntilTheDescriptorIsReadable) {
  Window window;
  window.near.reset();
  const Wakeup shutdown;
  EXPECT_FALSE(NewsWaiter().wait({window.far}, shutdown.descriptor(), kForEver));
  const std::jthread other([&] {
    std::this_thread::sleep_for(20ms);
    shutdown.signal();
  });
  EXPECT_TRUE(NewsWaiter().wait({window.far}, shutdown.descriptor(), kForEver));
  EXPECT_TRUE(window.far->is_lost());
}

TEST(WaitForNews, LeavesAnIdleChannelUsableAfterATimeout) {
  const Window window;
  EXPECT_FALSE(NewsWaiter().wait({window.far}, -1, 1ms));
  EXPECT_FALSE(window.far->is_lost());
  window.near->publish(0, 1);
  sleep_until_news({window.far});
  EXPECT_TRUE(window.far->has_arrival());
}

}  // namespace
}  // namespace cleave

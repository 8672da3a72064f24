#include <algorithm>
#include <array>
#include <thread>

#include <gtest/gtest.h>

#include "base/arithmetic.hpp"
#include "base/wakeup.hpp"
#include "channel/tested_transport.hpp"

namespace cleave::transport {
namespace {

using namespace std::chrono_literals;

constexpr int kSlots = Channel::kSlots;
constexpr std::int64_t kSlotBytes = 512;

using Wait = void (*)(const Channels&);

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

void expect_round_trips(const Ends& first, const Ends& second, int messages, int slots, Wait wait) {
  const std::jthread server(answer, Channels{first.far, second.far}, 2 * messages, wait);
  const std::jthread other_client([&] { EXPECT_EQ(ask(second.near, messages, slots, wait), messages); });
  EXPECT_EQ(ask(first.near, messages, slots, wait), messages);
}

class AnyChannel : public testing::TestWithParam<TestedTransport> {
 protected:
  void SetUp() override {
    if (!GetParam().obstacle.empty()) GTEST_SKIP() << GetParam().obstacle;
  }

  static Ends make_link(std::int64_t slot_bytes = kSlotBytes) { return GetParam().make_link(slot_bytes); }
};

INSTANTIATE_TEST_SUITE_P(, AnyChannel, testing::ValuesIn(transports_to_test()),
                         testing::PrintToStringParamName());

TEST_P(AnyChannel, NamesItsTransport) { EXPECT_EQ(make_link().near->transport(), GetParam().name); }

TEST_P(AnyChannel, CarriesMessagesOnAllSlotsBetweenThreadsThatSleep) {
  expect_round_trips(make_link(), make_link(), GetParam().many_messages, kSlots, wait_for_event);
}

TEST_P(AnyChannel, LosesNoWakeUpWhenNoLaterMessageWouldMakeUpForIt) {
  expect_round_trips(make_link(), make_link(), GetParam().many_messages / 2, 1, wait_for_event);
}

TEST_P(AnyChannel, CarriesMessagesBetweenThreadsThatNeverSleep) {
  expect_round_trips(make_link(), make_link(), 400, kSlots, yield);
}

TEST_P(AnyChannel, SharesAWaitWithAChannelInSharedMemory) {
  expect_round_trips(make_link(), shared_memory_link(kSlotBytes), 2000, 1, wait_for_event);
}

TEST_P(AnyChannel, CarriesMessagesOfAnySize) {
  constexpr std::int64_t kLargest = 5 << 20;
  const Ends link = make_link(kLargest);
  std::vector<std::int64_t> sizes = {0, kLargest};
  for (std::int64_t size = 2; size < kLargest; size *= 2) sizes.insert(sizes.end(), {size - 1, size});
  for (const std::int64_t size : sizes) {
    const std::span<std::byte> message = link.near->outbox(2).first(size);
    for (std::int64_t i = 0; i < size; ++i) message[i] = static_cast<std::byte>(random_bits(size, i));
    link.near->publish(2, size);
    EXPECT_TRUE(std::ranges::equal(await_arrival(link.far).bytes, message)) << size;
    link.far->publish(2, 0);
    await_arrival(link.near);
  }
}

TEST_P(AnyChannel, HasAlignedSlotsThatDoNotOverlap) {
  const Ends link = make_link(kSlotBytes - 1);
  const std::array ends = {link.near, link.far};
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
    std::array<Channel::Arrival, kSlots> arrivals;
    for (Channel::Arrival& arrival : arrivals) arrival = await_arrival(ends[1 - side]);
    EXPECT_FALSE(ends[1 - side]->has_arrival());
    for (const auto& [slot, bytes] : arrivals) {
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(bytes.data()) % kCacheLineBytes, 0U);
      EXPECT_EQ(std::ranges::count(bytes, mark(side, slot)), kSlotBytes);
    }
  }
}

TEST_P(AnyChannel, KeepsAClaimedSizeWithinTheSlot) {
  const Ends link = make_link();
  for (const std::int64_t claimed : {std::int64_t{-1}, kSlotBytes + 1, std::int64_t{1} << 40}) {
    link.near->publish(0, claimed);
    const Channel::Arrival arrival = await_arrival(link.far);
    EXPECT_EQ(arrival.slot, 0);
    EXPECT_EQ(std::ssize(arrival.bytes), claimed < 0 ? 0 : kSlotBytes);
  }
}

TEST_P(AnyChannel, DoesNotLetABusySlotHideAnother) {
  const Ends link = make_link();
  link.near->publish(kSlots - 1, 1);
  bool seen = false;
  for (int turn = 0; turn < kSlots; ++turn) {
    link.near->publish(0, 1);
    seen |= await_arrival(link.far).slot == kSlots - 1;
  }
  EXPECT_TRUE(seen);
}

TEST_P(AnyChannel, WakesItsRankWhenThePeerIsLost) {
  Ends lost = make_link();
  const Ends kept = make_link();
  const std::jthread peer([end = std::move(lost.near)]() mutable {
    std::this_thread::sleep_for(20ms);
    end.reset();
  });
  wait_for_event({kept.far, lost.far});
  EXPECT_TRUE(lost.far->is_lost());
  EXPECT_FALSE(kept.far->is_lost());
}

TEST_P(AnyChannel, DeliversTheLastMessageOfAPeerThatLeaves) {
  for (const std::int64_t size : {1, 1 << 20}) {
    Ends link = make_link(size);
    link.near->publish(1, size);
    link.near.reset();
    EXPECT_EQ(std::ssize(await_arrival(link.far).bytes), size);
    if (!link.far->is_lost()) wait_for_event({link.far});  // one wait may have brought both
    EXPECT_TRUE(link.far->is_lost());
  }
}

TEST_P(AnyChannel, LetsItsRankSleepOnAfterALossUntilTheDescriptorIsReadable) {
  Ends link = make_link();
  link.near.reset();
  const Wakeup shutdown;
  EXPECT_FALSE(ChannelWaiter().wait({link.far}, shutdown.descriptor(), kForEver));
  const std::jthread other([&] {
    std::this_thread::sleep_for(20ms);
    shutdown.signal();
  });
  EXPECT_TRUE(ChannelWaiter().wait({link.far}, shutdown.descriptor(), kForEver));
  EXPECT_TRUE(link.far->is_lost());
}

TEST_P(AnyChannel, StaysUsableAfterAWaitTimesOut) {
  const Ends link = make_link();
  EXPECT_FALSE(ChannelWaiter().wait({link.far}, -1, 1ms));
  EXPECT_FALSE(link.far->is_lost());
  link.near->publish(0, 1);
  wait_for_event({link.far});
  EXPECT_TRUE(link.far->has_arrival());
}

}  // namespace
}  // namespace cleave::transport

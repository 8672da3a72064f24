#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/mman.h>

#include "base/error.hpp"
#include "transport/links.hpp"
#include "transport/ucx/worker.hpp"

namespace cleave::transport {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::int64_t kSmall = 512;
constexpr std::int64_t kLarge = 32 << 20;  // more than the sockets can hold

/// The address and port of each TCP socket on which this process listens.
std::vector<std::pair<std::string, int>> listeners() {
  std::vector<std::pair<std::string, int>> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int descriptor = std::stoi(entry.path().filename());
    int is_listening = 0;
    socklen_t size = sizeof is_listening;
    if (::getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &size) != 0 || is_listening == 0)
      continue;
    sockaddr_in address{};
    size = sizeof address;
    ::getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size);
    found.emplace_back(address.sin_family == AF_INET ? ::inet_ntoa(address.sin_addr) : "not IPv4",
                       ntohs(address.sin_port));
  }
  return found;
}

std::int64_t resident_pages(std::span<std::byte> memory) {
  std::vector<unsigned char> pages(memory.size() / ::getpagesize() + 1);
  EXPECT_EQ(::mincore(memory.data(), memory.size(), pages.data()), 0);
  return std::ranges::count(pages, 1);
}

class Ucx : public testing::Test {
 protected:
  UcxNetwork near{kLoopback};
  UcxNetwork far{kLoopback};
};

TEST_F(Ucx, KeepsTheLinksOfOneNetworkApart) {
  UcxNetwork third(kLoopback);
  const std::array links = {link_between(near, far, 1, kSmall), link_between(near, far, 2, kSmall),
                            link_between(third, far, 3, kSmall)};
  for (int i = 0; i < std::ssize(links); ++i) links[i].near->publish(0, 10 + i);
  for (int i = 0; i < std::ssize(links); ++i)
    EXPECT_EQ(std::ssize(await_arrival(links[i].far).bytes), 10 + i);
}

TEST_F(Ucx, LosesOneLinkAndKeepsAnother) {
  Ends closed = link_between(near, far, 1, kSmall);
  const Ends kept = link_between(near, far, 2, kSmall);
  closed.near.reset();
  await_loss(closed.far);
  closed.far.reset();
  kept.far->publish(1, 1);
  EXPECT_EQ(await_arrival(kept.near).slot, 1);
  kept.near->publish(2, 1);
  EXPECT_EQ(await_arrival(kept.far).slot, 2);
}

TEST_F(Ucx, LetsEitherEndConnectLongBeforeTheOtherAndEitherSendFirst) {
  for (const bool early_end_sends : {true, false}) {
    UcxNetwork other(kLoopback);
    const LinkKey key = {early_end_sends};
    const auto early = near.connect(other.address(), key, window_bytes_for(kSmall));
    ChannelWaiter().wait({early}, -1, 100ms);
    const auto late = other.connect(near.address(), key, window_bytes_for(kSmall));
    const auto& [first, second] = early_end_sends ? std::pair(early, late) : std::pair(late, early);
    first->publish(3, 5);
    EXPECT_EQ(await_arrival(second).slot, 3);
    second->publish(2, 5);
    EXPECT_EQ(await_arrival(first).slot, 2);
  }
}

TEST_F(Ucx, DropsWhatComesWithAnotherKey) {
  const Ends link = link_between(near, far, 1, kLarge);
  {
    LinkKey key = {1};
    key.back() = 1;
    const auto wrong_key = UcxNetwork(kLoopback).connect(far.address(), key, window_bytes_for(kLarge));
    wrong_key->publish(0, kSmall);
    wrong_key->publish(1, kLarge);
  }  // which waits until `far` has seen them
  link.near->publish(2, 1);
  EXPECT_EQ(await_arrival(link.far).slot, 2);
  ChannelWaiter().wait({link.far}, -1, 1ms);
  EXPECT_FALSE(link.far->has_arrival());
  EXPECT_FALSE(link.far->is_lost());
}

TEST_F(Ucx, DropsWhatDoesNotFitTheSlot) {
  auto wide = near.connect(far.address(), {1}, window_bytes_for(kLarge));
  const auto narrow = far.connect(near.address(), {1}, window_bytes_for(kSmall));
  wide->publish(0, kSmall + 1);
  wide->publish(1, kLarge);
  wide->publish(2, kSmall);
  wide.reset();
  EXPECT_EQ(await_arrival(narrow).slot, 2);
  await_loss(narrow);
  EXPECT_FALSE(narrow->has_arrival());
}

TEST_F(Ucx, DropsWhatNamesNoSlot) {
  UcxWorker sender(kLoopback);
  const auto link = std::make_shared<UcxLink>(LinkKey{1}, kSmall);
  sender.open(link, far.address().substr(far.address().find(':') + 1));
  const auto receiver = far.connect(fmt::format("{}:{}", sender.address().size(), sender.address()), {1},
                                    window_bytes_for(kSmall));
  for (const int slot : {-2, Channel::kSlots, 1}) sender.send(link, slot, link->outbox(0));
  sender.close(*link);
  EXPECT_EQ(await_arrival(receiver).slot, 1);
  await_loss(receiver);
  EXPECT_FALSE(receiver->has_arrival());
}

TEST_F(Ucx, MovesLargeMessagesWhileNeitherRankCallsIt) {
  const Ends link = link_between(near, far, 1, kLarge);
  for (const auto& end : {link.near, link.far}) {
    std::ranges::fill(end->outbox(0), std::byte{7});
    end->publish(0, kLarge);
  }
  // has_arrival only reads a flag.
  while (!link.near->has_arrival() || !link.far->has_arrival()) std::this_thread::sleep_for(1ms);
  for (const auto& end : {link.near, link.far})
    EXPECT_EQ(std::ranges::count(await_arrival(end).bytes, std::byte{7}), kLarge);
}

TEST_F(Ucx, TouchesOnlyTheMemoryThatItUses) {
  const Ends link = link_between(near, far, 1, kLarge);
  link.near->publish(0, kSmall);
  const std::span<std::byte> arrived = await_arrival(link.far).bytes;
  EXPECT_EQ(resident_pages({arrived.data(), kLarge}), 1);
  EXPECT_EQ(resident_pages(link.far->outbox(0)), 0);
  EXPECT_EQ(std::ssize(link.far->outbox(0)), slot_bytes_in(window_bytes_for(kLarge)));
}

TEST_F(Ucx, RefusesAKeyThatIsInUse) {
  const Ends link = link_between(near, far, 1, kSmall);
  EXPECT_THAT([&] { link_between(near, far, 1, kSmall); }, ThrowsMessage<Error>(HasSubstr("the same key")));
}

TEST_F(Ucx, RefusesAMalformedAddress) {
  for (const std::string& address : {std::string(), std::string("host:1"), far.address().substr(0, 20)}) {
    EXPECT_THAT([&] { near.connect(address, {1}, window_bytes_for(kSmall)); },
                ThrowsMessage<Error>(HasSubstr("address is malformed")));
  }
}

TEST(UcxNetwork, NamesAnAddressThatIsNotOurs) {
  EXPECT_THAT([] { UcxNetwork("0.0.0.0"); },
              ThrowsMessage<Error>(testing::AllOf(HasSubstr("0.0.0.0"), HasSubstr("127.0.0.1 (lo)"))));
  EXPECT_THAT([] { UcxNetwork("eth0"); }, ThrowsMessage<Error>(HasSubstr("'eth0' is not an IP address")));
}

TEST(UcxNetwork, ListensOnlyOnTheGivenInterface) {
  const UcxNetwork network(kLoopback);
  EXPECT_THAT(listeners(), ElementsAre(testing::Key(kLoopback)));
}

TEST(UcxNetwork, YieldsToTheUsersVariables) {
  ::setenv("UCX_TLS", "self", 1);
  const UcxNetwork network(kLoopback);
  ::unsetenv("UCX_TLS");
  EXPECT_THAT(listeners(), testing::IsEmpty());
}

}  // namespace
}  // namespace cleave::transport

#include "transport/message_link.hpp"

#include <algorithm>
#include <array>
#include <thread>
#include <vector>

#include <gtest/gtest.h>
#include <poll.h>

#include "base/arithmetic.hpp"
#include "transport/socket_pair.hpp"

namespace cleave::transport {
namespace {

std::string noise(int key, int bytes) {
  std::string text(bytes, 0);
  for (int i = 0; i < bytes; ++i) text[i] = static_cast<char>(random_bits(key, i));
  return text;
}

std::vector<std::string> receive_until_closed(MessageLink& link) {
  std::vector<std::string> messages;
  while (!link.is_closed()) {
    pollfd watched{link.descriptor(), POLLIN, 0};
    ::poll(&watched, 1, -1);
    while (const std::optional<std::string> message = link.receive()) messages.push_back(*message);
  }
  return messages;
}

/// What a link puts on its socket for a short message.
std::string frame_of(std::string_view message) {
  auto [near, far] = make_socket_pair();
  MessageLink(std::move(near)).send(message);
  std::array<char, 256> bytes{};
  return {bytes.data(), static_cast<std::size_t>(::read(far.number(), bytes.data(), bytes.size()))};
}

TEST(MessageLink, CarriesMessagesOfAnySizeInOrder) {
  std::vector<std::string> messages;
  for (const int bytes : {0, 1, 16379, 16380, 16381, 0, 5 << 20, 3}) messages.push_back(noise(bytes, bytes));
  auto [near, far] = make_socket_pair();
  const std::jthread sender([&messages, socket = std::move(near)]() mutable {
    MessageLink link(std::move(socket));
    for (const std::string& message : messages) link.send(message);
  });
  MessageLink link(std::move(far));
  EXPECT_TRUE(receive_until_closed(link) == messages);
}

TEST(MessageLink, DoesNotInterleaveTheLargeMessagesOfTwoThreads) {
  constexpr int kRepeats = 5;
  const std::array texts = {noise(1, 1 << 20), noise(2, 1 << 20)};
  auto [near, far] = make_socket_pair();
  const std::jthread senders([&texts, socket = std::move(near)]() mutable {
    MessageLink link(std::move(socket));
    const auto repeat = [&](int text) {
      for (int i = 0; i < kRepeats; ++i) link.send(texts[text]);
    };
    const std::jthread other(repeat, 0);
    repeat(1);
  });
  MessageLink link(std::move(far));
  const std::vector<std::string> received = receive_until_closed(link);
  for (const std::string& text : texts) EXPECT_EQ(std::ranges::count(received, text), kRepeats);
}

TEST(MessageLink, JoinsMessagesThatAreSplitAtAnyByte) {
  const std::string first = frame_of("first");
  const std::string stream = first + frame_of("second");
  auto [near, far] = make_socket_pair();
  MessageLink link(std::move(far));
  for (std::size_t sent = 1; sent <= stream.size(); ++sent) {
    ASSERT_EQ(::write(near.number(), &stream[sent - 1], 1), 1);
    const char* wanted = sent == first.size() ? "first" : sent == stream.size() ? "second" : "nothing";
    EXPECT_EQ(link.receive().value_or("nothing"), wanted);
    EXPECT_FALSE(link.is_closed());
  }
}

TEST(MessageLink, DropsTheMessageThatAPeerLeftUnfinished) {
  const std::string stream = frame_of("whole") + frame_of("unfinished").substr(0, 7);
  auto [near, far] = make_socket_pair();
  ASSERT_EQ(::write(near.number(), stream.data(), stream.size()), std::ssize(stream));
  near = FileDescriptor();
  MessageLink link(std::move(far));
  EXPECT_EQ(receive_until_closed(link), std::vector<std::string>{"whole"});
}

TEST(MessageLink, QueuesMoreThanItsSocketHoldsInBothDirections) {
  const std::string message = noise(1, 3 << 20);
  auto [near, far] = make_socket_pair();
  std::array links = {MessageLink(std::move(near)), MessageLink(std::move(far))};
  for (MessageLink& link : links) link.queue(message);
  for (int arrived = 0; arrived < 2;) {
    std::array watched = {links[0].watch(), links[1].watch()};
    ::poll(watched.data(), watched.size(), -1);
    for (MessageLink& link : links) {
      const std::optional<std::string> received = link.receive();
      EXPECT_TRUE(received.value_or(message) == message);
      arrived += received ? 1 : 0;
    }
  }
}

TEST(MessageLink, SurvivesSendingToAPeerThatHasGone) {
  MessageLink link(make_socket_pair().first);
  link.send("anyone there?");
  EXPECT_FALSE(link.receive().has_value());
  EXPECT_TRUE(link.is_closed());
}

}  // namespace
}  // namespace cleave::transport

#include "transport/tls.hpp"

#include <algorithm>
#include <list>
#include <map>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "transport/links.hpp"
#include "transport/socket_pair.hpp"
#include "transport/tcp.hpp"

namespace cleave::transport {
namespace {

using enum TlsStream::Side;
using testing::HasSubstr;

constexpr std::int64_t kTlsWindowBytes = 1 << 16;

std::size_t send_text(ByteStream& stream, std::string_view text) {
  const std::size_t taken = stream.write(std::as_bytes(std::span(text)));
  stream.flush();
  return taken;
}

std::string receive_text(ByteStream& stream) {
  std::string text(1 << 16, 0);
  text.resize(stream.read(std::as_writable_bytes(std::span(text))));
  return text;
}

/// A client and a server, with the test between them.
struct TappedLink {
  explicit TappedLink(std::string_view server_key = "key")
      : TappedLink(make_socket_pair(), make_socket_pair(), server_key) {}

  void complete_handshake() {
    for (int flight = 0; flight < 2; ++flight) {
      near.handshake();
      send_text(far_tap, receive_text(near_tap));
      far.handshake();
      send_text(near_tap, receive_text(far_tap));
    }
  }

  TlsStream near, far;
  SocketStream near_tap, far_tap;

 private:
  using Sockets = std::pair<FileDescriptor, FileDescriptor>;
  TappedLink(Sockets first, Sockets second, std::string_view server_key)
      : near(std::move(first.first), client, "key"),
        far(std::move(second.first), server, server_key),
        near_tap(std::move(first.second)),
        far_tap(std::move(second.second)) {}
};

TEST(Tls, TakesNothingBeforeThePeerHasProvedItselfAndShowsNothingAfter) {
  TappedLink link;
  EXPECT_EQ(send_text(link.near, "a private row"), 0U);
  link.complete_handshake();
  send_text(link.near, "a private row");
  const std::string record = receive_text(link.near_tap);
  EXPECT_THAT(record, testing::Not(HasSubstr("private")));
  send_text(link.far_tap, record);
  EXPECT_EQ(receive_text(link.far), "a private row");
}

TEST(Tls, TellsBothEndsThatTheKeysDiffer) {
  TappedLink link("another key");
  EXPECT_THROW(link.complete_handshake(), TlsStream::WrongKey);
  send_text(link.near_tap, receive_text(link.far_tap));
  EXPECT_THROW(link.near.handshake(), TlsStream::WrongKey);
}

TEST(Tls, RefusesARecordThatIsChangedOrRepeated) {
  for (const bool is_repeated : {false, true}) {
    TappedLink link;
    link.complete_handshake();
    send_text(link.near, "row");
    std::string record = receive_text(link.near_tap);
    if (is_repeated) {
      send_text(link.far_tap, record);
      EXPECT_EQ(receive_text(link.far), "row");
    } else {
      record[6] ^= 1;
    }
    send_text(link.far_tap, record);
    EXPECT_THROW(receive_text(link.far), Error);
  }
}

TEST(Tls, RefusesARecordedHandshake) {
  TappedLink recorded;
  std::string flights;
  for (int flight = 0; flight < 2; ++flight) {
    recorded.near.handshake();
    const std::string bytes = receive_text(recorded.near_tap);
    flights += bytes;
    send_text(recorded.far_tap, bytes);
    recorded.far.handshake();
    send_text(recorded.near_tap, receive_text(recorded.far_tap));
  }
  ASSERT_TRUE(recorded.far.is_established());
  TappedLink link;
  send_text(link.far_tap, flights);
  EXPECT_THROW(link.far.handshake(), Error);
}

TEST(Tls, ChangesItsKeyAsItGoes) {
  TappedLink link;
  link.complete_handshake();
  std::map<std::size_t, int> sizes;
  for (int record = 0; record < 70'000; ++record) {
    send_text(link.near, "x");
    const std::string bytes = receive_text(link.near_tap);
    ++sizes[bytes.size()];
    send_text(link.far_tap, bytes);
    ASSERT_EQ(receive_text(link.far), "x");
  }
  // A record has 22 bytes around its content, and a KeyUpdate is 5.
  EXPECT_EQ(sizes, (std::map<std::size_t, int>{{23, 69'999}, {23 + 27, 1}}));
}

TEST(TlsLink, WaitsForItsPeerDespiteOtherClientsAndThenClosesItsPort) {
  const std::shared_ptr<Channel> far = tls_network().accept(kLoopback, {1}, kTlsWindowBytes);
  const tcp::Address address = tcp::parse(far->endpoint());
  std::list<SocketStream> idle_clients;
  for (int count = 0; count < 40; ++count) idle_clients.emplace_back(tcp::connect(address, kForEver));
  send_text(idle_clients.back(), "GET / HTTP/1.1\r\n\r\n");
  const std::shared_ptr<Channel> impostor = tls_network().connect(far->endpoint(), {2}, kTlsWindowBytes);
  impostor->publish(1, 1);
  await_loss(impostor);

  const std::shared_ptr<Channel> near = tls_network().connect(far->endpoint(), {1}, kTlsWindowBytes);
  near->publish(2, 3);
  EXPECT_EQ(await_arrival(far).slot, 2);
  EXPECT_FALSE(far->has_arrival());
  EXPECT_THROW(tcp::connect(address, kForEver), Error);
}

TEST(TlsLink, IsLostIfThePeerSendsMoreThanASlotHolds) {
  const std::shared_ptr<Channel> far = tls_network().accept(kLoopback, {1}, kTlsWindowBytes);
  const std::shared_ptr<Channel> near = tls_network().connect(far->endpoint(), {1}, 2 * kTlsWindowBytes);
  near->publish(0, std::ssize(far->outbox(0)) + 1);
  await_loss(far);
  await_loss(near);
  EXPECT_FALSE(far->has_arrival());
}

TEST(TlsLink, CarriesMoreThanItsSocketHoldsInBothDirectionsAtOnce) {
  constexpr std::int64_t kBytes = 8 << 20;
  const Ends link = tls_link(kBytes);
  for (const auto& end : {link.near, link.far}) {
    for (int slot = 0; slot < Channel::kSlots; ++slot) {
      std::ranges::fill(end->outbox(slot), static_cast<std::byte>(slot + 1));
      end->publish(slot, kBytes);
    }
  }
  for (const auto& end : {link.near, link.far}) {
    for (int count = 0; count < Channel::kSlots; ++count) {
      const auto [slot, bytes] = await_arrival(end);
      EXPECT_EQ(std::ranges::count(bytes, static_cast<std::byte>(slot + 1)), kBytes);
    }
  }
}

TEST(Tcp, ReadsTheAddressesThatItWrites) {
  for (const char* text : {"127.0.0.1:1239", "[::1]:20000"}) EXPECT_EQ(tcp::parse(text).text(), text);
  for (const char* text : {"", "1239", "127.0.0.1:", "127.0.0.1:65536"})
    EXPECT_THROW(tcp::parse(text), Error);
}

}  // namespace
}  // namespace cleave::transport

#include <future>

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include "server/client.hpp"
#include "server/http/session.hpp"

namespace cleave::server {
namespace {

constexpr std::string_view kGet = "GET / HTTP/1.1\r\n\r\n";

http::Response plain_refusal(const http::Request& /*head*/, int status, const std::string& cause) {
  return {.status = status, .body = cause};
}

class Session : public testing::Test {
 protected:
  bool completes_request(std::string_view bytes) {
    session.receive(bytes);
    return session.next_request().has_value();
  }

  void pass(int seconds) {
    for (int i = 0; i < seconds; ++i) session.pass_second();
  }

  std::string read() {
    std::string bytes(session.output());
    session.sent(bytes.size());
    return bytes;
  }

  void expect_disconnect_after(int seconds) {
    pass(seconds);
    EXPECT_FALSE(session.must_disconnect());
    pass(1);
    EXPECT_TRUE(session.must_disconnect());
  }

  http::Handlers::Refusal refusal = plain_refusal;
  http::Session session{refusal};
};

TEST_F(Session, AClientThatSaysNothingIsDropped) { expect_disconnect_after(http::Session::kRequestSeconds); }

TEST_F(Session, TricklingHeadersGetA408AndThenNoMoreTime) {
  completes_request("GET / HTTP/1.1\r\nX: ");
  for (int i = 0; i <= http::Session::kRequestSeconds; ++i) {
    ASSERT_FALSE(session.has_output());
    completes_request("x");
    pass(1);
  }
  EXPECT_TRUE(read().starts_with("HTTP/1.1 408"));
  EXPECT_TRUE(session.has_sent_last_response());
  EXPECT_FALSE(completes_request(kGet));
  expect_disconnect_after(http::Session::kRequestSeconds);
}

TEST_F(Session, ABodyHasAsLongAsItKeepsComing) {
  const std::string piece(http::Session::kBytesPerExtraSecond, ' ');
  completes_request("POST / HTTP/1.1\r\nContent-Length: 30000000\r\n\r\n");
  for (int i = 0; i < 200; ++i) {
    completes_request(piece);
    pass(1);
  }
  pass(http::Session::kRequestSeconds);
  EXPECT_FALSE(session.has_output());
  pass(1);
  EXPECT_TRUE(read().starts_with("HTTP/1.1 408"));
  EXPECT_EQ(session.request_bytes(), 0);
}

TEST_F(Session, OnlyTheClientsTimeCounts) {
  ASSERT_TRUE(completes_request(kGet));
  pass(100'000);
  session.send({});
  pass(1);
  read();
  pass(http::Session::kIdleSeconds);
  EXPECT_FALSE(completes_request("GET"));
  pass(http::Session::kRequestSeconds);
  ASSERT_TRUE(completes_request(kGet.substr(3)));
  session.send({});
  EXPECT_TRUE(read().starts_with("HTTP/1.1 200"));
  expect_disconnect_after(http::Session::kIdleSeconds);
}

TEST_F(Session, AReaderThatStopsIsDropped) {
  completes_request(kGet);
  session.open_stream();
  pass(http::Session::kUnreadSeconds);
  session.output();
  session.sent(1);
  session.receive("x");
  expect_disconnect_after(http::Session::kUnreadSeconds);
}

TEST_F(Session, AnUnreadStreamIsBounded) {
  const std::string event(http::Session::kMaxUnreadStreamBytes / 8, 'x');
  completes_request(kGet);
  session.open_stream();
  for (int i = 0; i < 8; ++i) session.write_stream(event);
  EXPECT_FALSE(session.must_disconnect());
  session.write_stream(event);
  EXPECT_TRUE(session.must_disconnect());
}

TEST_F(Session, UnreadResponsesDoNotPileUp) {
  ASSERT_TRUE(completes_request(fmt::format("{0}{0}", kGet)));
  session.send({});
  EXPECT_FALSE(session.next_request());
  read();
  EXPECT_TRUE(session.next_request());
}

/// Answers a GET at once, and holds every other request.
class Crowd : public testing::Test {
 protected:
  http::Server serve(const http::Limits& limits) { return {"127.0.0.1", 0, handlers, limits}; }

  static int status_of(Client& client, std::string_view line, std::string_view body = {}) {
    client.send(line, body);
    return client.read_response().status;
  }

  std::promise<void> held;
  http::Handlers handlers{
      .serve =
          [this](const http::Request& request, const std::shared_ptr<http::Responder>& reply) {
            request.method == "GET" ? reply->send({}) : held.set_value();
          },
      .refuse = plain_refusal};
};

TEST_F(Crowd, AConnectionTooManyGetsA503) {
  const http::Server server = serve({.connections = 1});
  Client first(server.port());
  Client second(server.port());
  EXPECT_EQ(status_of(second, "GET /"), 503);
  EXPECT_EQ(status_of(first, "GET /"), 200);
}

TEST_F(Crowd, LargeRequestsShareALimitThatSmallOnesPass) {
  const http::Server server = serve({.request_bytes = 300'000});
  const std::string body(200'000, ' ');
  Client first(server.port());
  for (int i = 0; i < 3; ++i) EXPECT_EQ(status_of(first, "GET /", body), 200);
  first.send("POST /", body);
  held.get_future().wait();
  Client second(server.port());
  EXPECT_EQ(status_of(second, "GET /", body), 503);
  Client third(server.port());
  EXPECT_EQ(status_of(third, "GET /", "small"), 200);
}

TEST_F(Crowd, UnreadResponsesShareALimitThatTheLargestPaysFor) {
  constexpr std::size_t kBytes = 12 << 20;  // more than the sockets' buffers take
  handlers.serve = [](const http::Request& request, const std::shared_ptr<http::Responder>& reply) {
    reply->send({.body = std::string(request.path == "/large" ? 2 * kBytes : kBytes, 'x')});
  };
  const http::Server server = serve({.unread_bytes = 5 * kBytes / 2});
  Client idle(server.port());
  idle.send("GET /large");
  idle.read_head();
  Client reader(server.port());
  reader.send("GET /");
  EXPECT_EQ(reader.read_response().body.size(), kBytes);
  EXPECT_LT(idle.read_until_closed().size(), 2 * kBytes);
}

TEST_F(Crowd, TimePassesForASilentClient) {
  const http::Server server = serve({.second = std::chrono::microseconds(100)});
  EXPECT_EQ(Client(server.port()).read_until_closed(), "");
}

TEST_F(Crowd, TheSoftLimitOnDescriptorsIsRaised) {
  rlimit limit{};
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &limit), 0);
  limit.rlim_cur = 256;
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &limit), 0);
  const http::Server server = serve({});
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &limit), 0);
  EXPECT_GE(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, http::Limits().connections));
}

}  // namespace
}  // namespace cleave::server

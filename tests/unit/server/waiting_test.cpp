// What a request that waits sees, and what it never waits for.

#include <future>
#include <latch>

#include <gmock/gmock.h>

#include "server/api_fixture.hpp"
#include "server/core/workers.hpp"
#include "server/openai/api.hpp"
#include "text/grammar/budget.hpp"

namespace cleave::server {
namespace {

using namespace std::chrono_literals;
using core::Workers;

constexpr std::string_view kComment = "e\r\n: keep-alive\n\n\r\n";  // as a chunk
constexpr std::string_view kShortPrompt = R"({"prompt": [5, 6, 7]})";

using Waiting = ApiFixture;

TEST_F(Waiting, ASilentStreamGetsItsHeadAndThenComments) {
  restart(folder.load(), {.port = 0, .limits = {.stream_silence = 1ms}});
  Client client = ask_for_stream(kText, kShortPrompt);
  EXPECT_THAT(client.read_head(), testing::HasSubstr("200 OK\r\nContent-Type: text/event-stream"));
  for (int i = 0; i < 3; ++i) EXPECT_EQ(client.read_through(kComment), kComment);
  engine.emit(0, {.tokens = {{kHi}}});
  client.read_through(R"("text":"HI")");
  client.read_through(kComment);
  engine.emit(0, {.finish = FinishReason::error, .error = "lost"});
  client.read_through(R"(data: {"error":{"message":"lost")");
  EXPECT_EQ(client.read_through("\r\n0\r\n\r\n").find("keep-alive"), std::string::npos);
}

TEST_F(Waiting, AWholeReplyGetsNoComment) {
  restart(folder.load(), {.port = 0, .limits = {.stream_silence = 1ms}});
  Client client = connect();
  client.send(kText, kShortPrompt);
  engine.request(0);
  Client stream = ask_for_stream(kText, kShortPrompt);
  for (int i = 0; i < 3; ++i) stream.read_through(kComment);
  engine.emit(0, {.finish = FinishReason::error, .error = "lost"});
  EXPECT_EQ(client.read_response().status, 500);
}

TEST_F(Waiting, ProgressOpensNoStream) {
  restart(folder.load(), {.port = 0, .limits = {.stream_silence = 1h}});
  Client client = ask_for_stream(kText, kShortPrompt);
  for (const int tokens : {0, 1, 2}) engine.emit(0, {.prefilled_tokens = tokens});
  engine.emit(0, {.finish = FinishReason::error, .is_unavailable = true});
  EXPECT_EQ(client.read_response().status, 503);
}

TEST_F(Waiting, TheStatusListsARequestWithoutItsTextOrCacheHits) {
  Client client = ask_for_stream(kText, R"({"prompt": [5, 6, 7, 8], "max_tokens": 2})");
  engine.emit(0, {.cached_tokens = 2, .prefilled_tokens = 2});
  Json listed = whole("GET /v1/status")["requests"].at(0);
  listed.erase("seconds");
  EXPECT_EQ(listed, json(R"({"number": 1, "phase": "prefill", "choices": 1, "ended_choices": 0,
      "prompt_tokens": 4, "generated_tokens": 0, "done": 0, "seconds_left": null})"));
  engine.emit(0, {.tokens = {{kHi}}, .finish = FinishReason::stop, .cached_tokens = 2});
  EXPECT_EQ(rest_of(client).size(), 1);
  EXPECT_EQ(whole("GET /v1/status")["requests"], Json::array());
}

TEST_F(Waiting, ASchemaThatIsSlowToCompileIsReadAgainAndLosesNothing) {
  engine.max_model_len = 4096;
  engine.set_script({kEos});
  // A tool that is not strict would drop a pattern that cannot be compiled.
  const std::string body = R"({"messages": [{"role": "user", "content": "x"}], "tool_choice": "required",
      "tools": [{"function": {"name": "f", "parameters": {"properties": {"p": {"pattern": "a[ab]{13}$"}}}}}]})";
  const auto read_quickly = [&] {
    core::Service service(model, engine, {}, /*seed=*/0, /*logs_requests=*/false);
    openai::complete_chat(service, {.body = body, .must_be_quick = true});
  };
  EXPECT_THROW(read_quickly(), grammar::NotQuick);
  whole(kChat, body);
  whole(kChat, body + std::string(Workers::kMaxSmallBytes, ' '));
  EXPECT_EQ(engine.request_count(), 2);
  EXPECT_TRUE(engine.request(0).grammar == engine.request(1).grammar);
}

/// Has every thread for larger tasks blocked.
class BusyWorkers : public testing::Test {
 protected:
  BusyWorkers() {
    for (int i = 0; i < 16; ++i) {
      for (const auto bytes : {Workers::kMaxSmallBytes + 1, Workers::kMaxMediumBytes + 1})
        workers.post(bytes, [this] { gate.wait(); });
    }
  }

  /// Returns once a small task has run.
  void pass_by() {
    std::promise<void> has_run;
    workers.post(Workers::kMaxSmallBytes, [&] { has_run.set_value(); });
    EXPECT_EQ(has_run.get_future().wait_for(60s), std::future_status::ready);
  }

  std::latch gate{1};
  Workers workers;
};

TEST_F(BusyWorkers, AStrandKeepsItsOrderAcrossThreadsAndStopsWhenClosed) {
  const auto strand = std::make_shared<core::Strand>(workers);
  std::string order;
  strand->post(Workers::kMaxMediumBytes + 1, [&] { order += 'a'; });
  strand->post(0, [&] { order += 'b'; });
  strand->post(0, [&] { strand->close(); });
  strand->post(0, [&] { order += 'c'; });
  strand->post_at(Clock::now() + 1h, [&] { order += 'd'; });
  pass_by();
  EXPECT_EQ(order, "");
  gate.count_down();
  workers.join();
  EXPECT_EQ(order, "ab");
}

TEST_F(BusyWorkers, ABacklogOrSharedDataMakesSmallStepsLarge) {
  std::atomic<int> steps = 0;
  std::latch is_posted{1};
  for (int i = 0; i < 8; ++i) {
    const auto backlogged = std::make_shared<core::Strand>(workers);
    backlogged->post(0, [&] { is_posted.wait(); });
    for (int step = 0; step < 3; ++step) backlogged->post(Workers::kMaxSmallBytes / 2, [&] { ++steps; });
    const auto holding = std::make_shared<core::Strand>(workers);
    holding->set_shared_bytes(Workers::kMaxMediumBytes);
    holding->post(0, [&] { ++steps; });
  }
  is_posted.count_down();
  pass_by();
  EXPECT_EQ(steps, 0);
  gate.count_down();
  workers.join();
  EXPECT_EQ(steps, 32);
}

}  // namespace
}  // namespace cleave::server

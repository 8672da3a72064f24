#include <chrono>
#include <utility>

#include "server/agent_api_fixture.hpp"

// What the Responses and Messages APIs have in common: waiting, failing, limits and the ids of calls.
namespace cleave::server {
namespace {

class BlockStreams : public AgentApiFixture {
 protected:
  /// The types of the remaining events, apart from `filler`.
  static std::vector<std::string> rest_without(std::string_view filler, Client& client, Json& last) {
    std::vector<std::string> types;
    for (const Json& event : events_of(client)) {
      if (event["type"] != filler) types.push_back(event["type"]);
      last = event;
    }
    return types;
  }

  void fail_after_a_token() {
    engine.emit(0, {.tokens = {{kHi}}});
    engine.emit(0, {.finish = FinishReason::error, .error = "lost", .is_unavailable = true});
  }

  static std::string_view greeting(std::string_view line) {
    return line == kResponses ? R"({"input": "Hi"})" : R"({"messages": [{"role": "user", "content": "Hi"}]})";
  }

  const ServerOptions impatient{.port = 0, .limits = {.stream_silence = std::chrono::milliseconds(1)}};
};

TEST_F(BlockStreams, AResponseSaysThatItIsInProgressAndThenThatItFailed) {
  restart(folder.load(), impatient);
  Client client = ask_for_stream(kResponses, greeting(kResponses));
  EXPECT_EQ(next_chunk(client)["type"], "response.created");
  for (int number = 1; number < 4; ++number) {
    const Json event = next_chunk(client);
    EXPECT_EQ(event["type"], "response.in_progress");
    EXPECT_EQ(event["sequence_number"], number);
  }
  fail_after_a_token();
  Json last;
  EXPECT_THAT(rest_without("response.in_progress", client, last),
              testing::ElementsAre("response.output_item.added", "response.content_part.added",
                                   "response.reasoning_text.delta", "error", "response.failed"));
  EXPECT_EQ(last["response"]["error"]["message"], "lost");
  EXPECT_EQ(last["response"]["output"][0]["status"], "incomplete");
  EXPECT_EQ(call("GET /v1/responses/" + last["response"]["id"].get<std::string>()).status, 404);
}

TEST_F(BlockStreams, AResponseInProgressHasItsOutputSoFar) {
  restart(folder.load(), impatient);
  Client client = ask_for_stream(kResponses, greeting(kResponses));
  engine.emit(0, {.tokens = {{kHi}}});
  while (next_chunk(client)["type"] != "response.reasoning_text.delta") {
  }
  const Json item = next_chunk(client)["response"]["output"][0];
  EXPECT_EQ(item["status"], "in_progress");
  EXPECT_EQ(item["content"][0]["text"], "HI");
}

TEST_F(BlockStreams, AMessagePingsAndThenEndsInAnError) {
  restart(folder.load(), impatient);
  Client client = ask_for_stream(kMessages, greeting(kMessages));
  for (const char* type : {"message_start", "ping", "ping"}) EXPECT_EQ(next_chunk(client)["type"], type);
  fail_after_a_token();
  Json last;
  EXPECT_THAT(rest_without("ping", client, last),
              testing::ElementsAre("content_block_start", "content_block_delta", "error"));
  EXPECT_EQ(last["error"], json(R"({"type": "overloaded_error", "message": "lost"})"));
}

TEST_F(BlockStreams, OmittedThinkingHasEmptyDeltasInPlaceOfPings) {
  restart(folder.load(), impatient);
  Json request = json(greeting(kMessages));
  request["thinking"] = json(R"({"type": "adaptive", "display": "omitted"})");
  Client client = ask_for_stream(kMessages, request.dump());
  engine.emit(0, {.tokens = {{kHi}}});
  while (next_chunk(client)["type"] != "content_block_start") {
  }
  EXPECT_EQ(next_chunk(client)["delta"], json(R"({"type": "thinking_delta", "thinking": ""})"));
}

TEST_F(BlockStreams, BothAreHeldToTheQueuesLimitAndAreCancelledWhenTheirClientLeaves) {
  restart(folder.load(), {.port = 0, .limits = {.open_choices = 1}});
  RequestId id = 0;
  for (const std::string_view line : {kResponses, kMessages}) {
    Client client = ask_for_stream(line, greeting(line));
    engine.request(id);
    EXPECT_EQ(call(line, greeting(line)).status, 503);
    client.leave();
    EXPECT_TRUE(engine.is_soon_cancelled(id++));
  }
}

TEST_F(BlockStreams, BothAreHeldToTheLimitOnAReplysSize) {
  restart(folder.load(), {.port = 0, .limits = {.reply_bytes = 1000}});
  set_reply(std::string(1000, 'a'));
  for (const std::string_view line : {kResponses, kMessages})
    EXPECT_THAT(call(line, greeting(line)).body, testing::HasSubstr("the reply would be larger"));
  const std::string echoed = Json{{"input", "Hi"}, {"metadata", {{"a", std::string(1000, 'a')}}}}.dump();
  EXPECT_THAT(refusal(kResponses, echoed, ""), testing::StartsWith("the reply would be larger"));
}

TEST_F(BlockStreams, ACallsIdCarriesTheStyleInWhichTheModelWroteIt) {
  core::ServedModel granite = folder.load();
  granite.template_capabilities.calls = &reply::call_formats().granite;
  restart(std::move(granite));
  set_reply(R"(</think><tool_call>[{"arguments": {}, "name": "run"}])");
  const auto style = testing::EndsWith(reply::CallStyle{true, true}.id_suffix());
  const Json response =
      whole(kResponses, R"({"input": "Hi", "tools": [{"type": "function", "name": "run"}]})");
  EXPECT_THAT(response["output"][0]["call_id"].get<std::string>(), style);
  Json request = json(greeting(kMessages));
  request["tools"] = json(R"([{"name": "run"}])");
  EXPECT_THAT(whole(kMessages, request.dump())["content"][0]["id"].get<std::string>(), style);
}

}  // namespace
}  // namespace cleave::server

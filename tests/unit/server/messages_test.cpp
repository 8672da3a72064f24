#include <utility>

#include "server/agent_api_fixture.hpp"

namespace cleave::server {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

struct Messages : AgentApiFixture {
  Messages() { set_reply(""); }
};

constexpr std::string_view kGreeting =
    R"({"max_tokens": 999, "messages": [{"role": "user", "content": "Hi"}]})";

TEST_F(Messages, AnAgentsRequestHasThePromptOfTheSameChat) {
  const std::string_view request = R"({
    "max_tokens": 9999999, "metadata": {"user_id": "u"}, "thinking": {"type": "adaptive", "display": "updates"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "output_config": {"effort": "high"},
    "system": [{"type": "text", "text": "x-anthropic-billing-header: v=1;"}, {"type": "text", "text": "A"},
               {"type": "text", "text": "B</s>", "cache_control": {"type": "ephemeral"}}],
    "tools": [{"input_schema": {"type": "object"}, "description": "Runs", "name": "run"}],
    "messages": [
      {"role": "user", "content": "C"},
      {"role": "user", "content": [{"type": "text", "text": "D"}, {"type": "text", "text": "E"}]},
      {"role": "system", "content": [{"type": "text", "text": "F"}]},
      {"role": "assistant", "content": [
        {"type": "redacted_thinking", "data": "x"}, {"type": "thinking", "thinking": "G", "signature": "foreign"},
        {"type": "text", "text": "H", "citations": null},
        {"type": "tool_use", "id": "1", "name": "run", "input": {"é": [1, 2.5]}},
        {"type": "tool_use", "id": "2", "name": "run", "input": {}}]},
      {"role": "user", "content": [
        {"type": "tool_result", "tool_use_id": "1", "is_error": true, "content": [{"type": "text", "text": "I</s>"}]},
        {"type": "text", "text": "J"}, {"type": "tool_result", "tool_use_id": "2"}]}]})";
  const std::string_view chat = R"({
    "tools": [{"function": {"name": "run", "description": "Runs", "parameters": {"type": "object"}}}],
    "messages": [
      {"role": "system", "content": "A\nB</s>"}, {"role": "user", "content": "C\nD\nE"},
      {"role": "system", "content": "F"},
      {"role": "assistant", "reasoning": "G", "content": "H", "tool_calls": [
        {"id": "1", "function": {"name": "run", "arguments": "{\"é\": [1, 2.5]}"}},
        {"id": "2", "function": {"name": "run", "arguments": "{}"}}]},
      {"role": "tool", "tool_call_id": "1", "content": "Error: I</s>"},
      {"role": "tool", "tool_call_id": "2", "content": ""}, {"role": "user", "content": "J"}]})";
  const std::vector<TokenId> prompt = prompt_of(kMessages, request);
  EXPECT_EQ(prompt, prompt_of(kChat, chat));
  EXPECT_THAT(prompt, testing::Not(testing::Contains(kEos)));
}

TEST_F(Messages, ADeferredToolIsDefinedWhereAResultFirstRefersToIt) {
  const std::string_view request = R"({
    "tools": [{"name": "search"}, {"name": "found", "description": "D", "defer_loading": true},
              {"name": "hidden", "defer_loading": true}],
    "messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [
      {"type": "tool_reference", "tool_name": "found"}, {"type": "tool_reference", "tool_name": "found"},
      {"type": "image", "source": {}}]}]}]})";
  EXPECT_EQ(prompt_text(kMessages, request),
            R"({"name": "search"}<tool:1||{"name": "found", "description": "D"})"
            "\nfound\n[An image or a file was left out here, as this model reads only text.]><think>");
  whole(kMessages, Json(json(request))
                       .patch(json(R"([
    {"op": "add", "path": "/tool_choice", "value": {"type": "tool", "name": "found"}}])"))
                       .dump());
  EXPECT_THAT(refusal(kMessages, request, R"("tool_choice": {"type": "tool", "name": "hidden"})"),
              StartsWith("'tool_choice.name' must be the name of one of 'tools'"));
}

TEST_F(Messages, AReplyWithBadArgumentsAndTextAroundItsCallComesBackAsInAChat) {
  set_reply("Hm.</think>Before" + call_of("run", "{oops}") + "after");
  Json request = json(kGreeting);
  request["tools"] = json(R"([{"name": "run"}])");
  const Json content = whole(kMessages, request.dump())["content"];
  ASSERT_EQ(content.size(), 4);
  EXPECT_EQ(content[2]["input"], json(R"({"INVALID_JSON": "{oops}"})"));

  Json chat = json(kGreeting);
  chat["tools"] = json(R"([{"function": {"name": "run"}}])");
  chat["messages"].push_back(whole(kChat, chat.dump())["choices"][0]["message"]);
  request["messages"].push_back({{"role", "assistant"}, {"content", content}});
  for (Json* body : {&chat, &request})
    (*body)["messages"].push_back({{"role", "user"}, {"content", "Go on."}});
  EXPECT_EQ(prompt_text(kMessages, request.dump()), prompt_text(kChat, chat.dump()));
}

TEST_F(Messages, OnlyAnEagerToolsInputStreamsBeforeItIsComplete) {
  Json request = json(kGreeting);
  request["tools"] = json(R"([{"name": "plain"}, {"name": "eager", "eager_input_streaming": true}])");
  set_reply("</think>" + call_of("plain", "{x}") + call_of("eager", "{x}"));
  Client client = ask_for_stream(kMessages, request.dump());
  std::vector<std::string> pieces;
  for (const Json& event : events_of(client)) {
    if (event["type"] == "content_block_delta") pieces.push_back(event["delta"]["partial_json"]);
  }
  EXPECT_THAT(pieces, testing::ElementsAre(R"({"INVALID_JSON":"{x}"})", "{", "x", "}"));
}

TEST_F(Messages, AFinalAssistantMessageIsContinuedUnlessItIsEmpty) {
  const auto prompt_after = [&](std::string_view content) {
    return prompt_text(kMessages, fmt::format(R"({{"messages": [{{"role": "user", "content": "Hi"}},
                                                  {{"role": "assistant", "content": {}}}]}})",
                                              content));
  };
  EXPECT_EQ(prompt_after(R"("Well")"), "<user:||Hi><assistant:||Well");
  EXPECT_EQ(prompt_after("[]"), "<user:||Hi><think>");
}

TEST_F(Messages, TheEndOfTheContextHasItsOwnStopReason) {
  engine.max_model_len = 24;
  set_reply("A reply that is longer than the context.");
  EXPECT_EQ(whole(kMessages, kGreeting)["stop_reason"], "model_context_window_exceeded");
}

TEST_F(Messages, RefusalsNameTheField) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {R"("messages": [])", "'messages' must be a list of one or more"},
      {R"("messages": [{"role": "tool", "content": "x"}])", "'messages[0].role' must be"},
      {R"("messages": [{"role": "user"}])", "'messages[0].content' is required"},
      {R"("messages": [{"role": "user", "content": [{"type": "image"}]}])",
       "'messages[0].content[0].type' must"},
      {R"("messages": [{"role": "assistant", "content": [{"type": "server_tool_use"}]}])",
       "'messages[0].content[0]"},
      {R"("messages": [{"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "a", "input": {}}]}])",
       "'messages' ends with a 'tool_use'"},
      {R"("messages": [{"role": "assistant", "content": "{"}], "output_format": {"type": "json_schema", "schema": {}})",
       "'output_format.schema' cannot constrain"},
      {R"("system": 1)", "'system' must be"},
      {R"("tools": [{"type": "web_search_20250305", "name": "s"}])",
       R"('tools[0].type' is "web_search_20250305")"},
      {R"("tools": [{"name": "a<b"}])", "'tools[0].name' must be"},
      {R"("tool_choice": {"type": "any"})", "'tool_choice' requires a call"},
      {R"("tool_choice": "auto")", "'tool_choice' must be an object"},
      {R"("thinking": {"type": "disabled"})", "'thinking.type' cannot turn thinking off"},
      {R"("output_config": {"effort": "ultra"})", "'output_config.effort' must be one of"},
      {R"("output_config": {"format": {"type": "json_schema"}})",
       "'output_config.format.schema' is required"},
      {R"("n": 2)", "'n' is not implemented"},
      {R"("stop": "a", "stop_sequences": ["b"])", "'stop' and 'stop_sequences'"},
      {R"("mcp_servers": [{}])", "'mcp_servers' is not implemented"},
      {R"("max_tokens": -1)", "'max_tokens' must be"}};
  for (const auto& [members, start] : cases)
    EXPECT_THAT(refusal(kMessages, kGreeting, members), StartsWith(start));
}

TEST_F(Messages, TheServersOwnRefusalsHaveAnthropicsShape) {
  const auto error_type = [](const Client::Response& response) {
    const Json body = json(response.body);
    EXPECT_EQ(body["type"], "error");
    return body["error"]["type"];
  };
  Client huge = connect();
  huge.write("POST /v1/messages?beta=true HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n");
  EXPECT_EQ(error_type(huge.read_response()), "request_too_large");
  EXPECT_EQ(error_type(call(kMessages, kGreeting, "Origin: https://example.com\r\n")), "permission_error");
  EXPECT_EQ(error_type(call("GET /v1/messages")), "invalid_request_error");
  engine.ready = false;
  const Client::Response loading = call(kMessages, kGreeting);
  EXPECT_EQ(error_type(loading), "overloaded_error");
  EXPECT_THAT(loading.head, HasSubstr("Retry-After"));
  EXPECT_EQ(whole("POST /v1/messages/count_tokens", kGreeting)["input_tokens"], 19);
}

}  // namespace
}  // namespace cleave::server

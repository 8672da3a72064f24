#include <utility>

#include "server/agent_api_fixture.hpp"
#include "server/core/response_store.hpp"

namespace cleave::server {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

struct Responses : AgentApiFixture {
  Responses() { set_reply(""); }
};

TEST_F(Responses, AnAgentsRequestHasThePromptOfTheSameChat) {
  const std::string_view request = R"({
    "instructions": "A", "store": false, "include": ["reasoning.encrypted_content"], "prompt_cache_key": "k",
    "reasoning": {"summary": "auto", "context": "all_turns"}, "text": {"verbosity": "low"}, "truncation": "auto",
    "tools": [{"type": "function", "strict": false, "parameters": {"type": "object"}, "name": "run"}],
    "input": [
      {"type": "additional_tools", "role": "developer", "tools": [
        {"type": "namespace", "name": "team", "description": "Agents", "tools": [
          {"type": "function", "name": "hire", "description": "Hires"}, {"type": "function", "name": "fire"}]},
        {"type": "namespace", "name": "functions", "tools": [
          {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "G"}}]}]},
      {"type": "message", "id": "msg_1", "role": "developer", "content": [{"type": "input_text", "text": "B"},
                                                                          {"type": "input_text", "text": "C</s>"}]},
      {"role": "user", "content": "D"}, {"role": "user", "content": "E"},
      {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "foreign"},
      {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "F"}]},
      {"role": "assistant", "content": [{"type": "output_text", "text": "H", "annotations": []}]},
      {"type": "function_call", "call_id": "1", "namespace": "team", "name": "hire", "arguments": "{\"a\":1}"},
      {"type": "custom_tool_call", "call_id": "2", "name": "patch", "input": "+\"é\"\n"},
      {"type": "function_call_output", "call_id": "1", "output": [{"type": "input_image", "image_url": "data:"}]},
      {"type": "custom_tool_call_output", "call_id": "2", "output": "I</s>"}]})";
  const std::string_view chat = R"({
    "tools": [
      {"function": {"name": "run", "parameters": {"type": "object"}}},
      {"function": {"name": "team__hire", "description": "Agents\n\nHires"}}, {"function": {"name": "team__fire"}},
      {"function": {"name": "patch", "parameters": {
        "type": "object",
        "properties": {"input": {"type": "string", "description": "Text that follows this Lark grammar:\nG"}},
        "required": ["input"], "additionalProperties": false}}}],
    "messages": [
      {"role": "system", "content": "A"}, {"role": "developer", "content": "B\nC</s>"},
      {"role": "user", "content": "D"}, {"role": "user", "content": "E"},
      {"role": "assistant", "reasoning": "F", "content": "H", "tool_calls": [
        {"id": "1", "function": {"name": "team__hire", "arguments": "{\"a\":1}"}},
        {"id": "2", "function": {"name": "patch", "arguments": "{\"input\": \"+\\\"é\\\"\\n\"}"}}]},
      {"role": "tool", "tool_call_id": "1", "content": "[An image or a file was left out here, as this model reads only text.]"},
      {"role": "tool", "tool_call_id": "2", "content": "I</s>"}]})";
  const std::vector<TokenId> prompt = prompt_of(kResponses, request);
  EXPECT_EQ(engine.request(0).cache_namespace, "");
  EXPECT_EQ(prompt, prompt_of(kChat, chat));
  EXPECT_THAT(prompt, testing::Not(testing::Contains(kEos)));
}

TEST_F(Responses, EachCallHasItsToolsOwnNameAndKind) {
  set_reply("</think>" + call_of("team__hire", "{}") + call_of("patch", R"({"text": "a\nb"})") +
            call_of("patch", "{oops}") + call_of("undeclared", "{}"));
  Json output = whole(kResponses, R"({"input": "Hi", "tools": [{"type": "custom", "name": "patch"},
    {"type": "namespace", "name": "team", "tools": [{"type": "function", "name": "hire"}]}]})")["output"];
  for (Json& item : output) {
    for (const char* name : {"id", "call_id", "status"}) EXPECT_EQ(item.erase(name), 1);
  }
  EXPECT_EQ(output,
            json(R"([{"type": "function_call", "namespace": "team", "name": "hire", "arguments": "{}"},
                             {"type": "custom_tool_call", "name": "patch", "input": "a\nb"},
                             {"type": "custom_tool_call", "name": "patch", "input": "{oops}"},
                             {"type": "function_call", "name": "undeclared", "arguments": "{}"}])"));
}

TEST_F(Responses, APreviousResponseBringsItsTurnsButNotItsInstructions) {
  set_reply("R</think>A");
  const Json first = whole(kResponses, R"({"instructions": "Old", "input": "1"})");
  const Json second = whole(kResponses, Json{{"input", "2"}, {"previous_response_id", first["id"]}}.dump());
  const std::string third =
      Json{{"instructions", "New"}, {"input", "3"}, {"previous_response_id", second["id"]}}.dump();
  EXPECT_EQ(prompt_text(kResponses, third),
            "<system:||New><user:||1><assistant:|R|A><user:||2><assistant:|R|A><user:||3><think>");

  const std::string path = "/v1/responses/" + first["id"].get<std::string>();
  EXPECT_EQ(whole("GET " + path), first);
  EXPECT_THAT(call("POST " + path).head, HasSubstr("Allow: DELETE, GET"));
  EXPECT_EQ(whole("DELETE " + path)["deleted"], true);
  EXPECT_THAT(refusal(kResponses, third, ""), HasSubstr(first["id"].get<std::string>()));
}

TEST_F(Responses, AConversationTakesRoomInProportionToItsLength) {
  constexpr int kTurns = 30;
  constexpr int kTurnBytes = 1000;
  restart(folder.load(), {.port = 0, .limits = {.stored_bytes = std::int64_t{4} * kTurns * kTurnBytes}});
  Json next = {{"input", std::string(kTurnBytes, 'x')}};
  for (int i = 0; i < kTurns; ++i) next["previous_response_id"] = whole(kResponses, next.dump())["id"];
  EXPECT_GT(prompt_of(kResponses, next.dump()).size(), kTurns * kTurnBytes);

  whole(kResponses, Json{{"input", std::string(std::size_t{3} * kTurns * kTurnBytes, 'x')}}.dump());
  EXPECT_THAT(refusal(kResponses, next.dump(), ""), HasSubstr("is not stored"));
}

TEST_F(Responses, WhatARequestDrawsFromTheStoreCountsAsItsBody) {
  const Json large = {{"role", "user"}, {"content", "1"}, {"unread", std::string(17 << 20, 'x')}};
  const Json first = whole(kResponses, Json{{"input", {large}}}.dump());
  Json next = {{"input", "2"}, {"previous_response_id", first["id"]}};
  EXPECT_EQ(prompt_text(kResponses, next.dump()), "<user:||1><assistant:||><user:||2><think>");
  next["input"] = {large};
  EXPECT_THAT(json(call(kResponses, next.dump()).body)["error"]["message"], HasSubstr("more than 32"));
}

TEST_F(Responses, RefusalsNameTheField) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {R"("input": null)", "'input' is required"},
      {R"("input": [])", "'input' must hold one or more"},
      {R"("input": 1)", "'input' must be a string or a list of items"},
      {R"("input": [{"role": "tool", "content": "x"}])", "'input[0].role' must be"},
      {R"("input": [{"role": "user", "content": [{"type": "input_image"}]}])",
       "'input[0].content[0].type' must be"},
      {R"("input": [{"type": "compaction"}])", "'input[0].type' must be"},
      {R"("input": [{"type": "item_reference", "id": "x"}])", R"('input[0].id' is "x", which is not stored)"},
      {R"("tools": [{"type": "web_search"}])", R"('tools[0].type' is "web_search")"},
      {R"("tools": [{"type": "custom", "name": "a"}, {"type": "function", "name": "a"}])",
       "'tools[1].name' must be"},
      {R"("tools": [{"type": "custom", "name": "a", "format": {"type": "grammar", "syntax": "x", "definition": ""}}])",
       "'tools[0].format.syntax' must be"},
      {R"("tool_choice": {"type": "file_search"})", R"('tool_choice.type' is "file_search")"},
      {R"("tool_choice": {"type": "function", "name": "a"})", "'tool_choice.name' must be"},
      {R"("tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": []})",
       "'tool_choice.tools' must name"},
      {R"("text": {"format": {"type": "yaml"}})", "'text.format.type' must be"},
      {R"("reasoning": {"effort": "none"})", "'reasoning.effort' cannot turn thinking off"},
      {R"("include": ["message.output_text.logprobs"])", "'include' asks for"},
      {R"("response_format": {"type": "json_object"})",
       "'response_format' is not implemented; use 'text.format'"},
      {R"("max_tokens": 5)", "'max_tokens' is not implemented; use 'max_output_tokens'"},
      {R"("guided_regex": "a")", "'guided_regex' is not implemented"},
      {R"("top_logprobs": 2)", "'top_logprobs' is not implemented"},
      {R"("background": true)", "'background' is not implemented"},
      {R"("conversation": "c")", "'conversation' is not implemented"},
      {R"("max_output_tokens": 0)", "'max_output_tokens' must be"}};
  for (const auto& [members, start] : cases)
    EXPECT_THAT(refusal(kResponses, R"({"input": "Hi"})", members), StartsWith(start));
}

core::StoredResponse megabyte(std::string id) {
  return {.id = std::move(id), .body = std::string(1 << 20, 'x')};
}

TEST(ResponseStore, TheLargestClientLosesWhatItUsedLeastRecently) {
  core::ResponseStore store(4 * megabyte("a").bytes());
  store.add("modest", megabyte("m"));
  for (const char* id : {"a", "b", "c"}) store.add("greedy", megabyte(id));
  EXPECT_TRUE(store.find("greedy", "a"));
  store.add("greedy", megabyte("d"));
  EXPECT_FALSE(store.find("greedy", "b"));
  EXPECT_FALSE(store.find("greedy", "m"));

  EXPECT_TRUE(store.remove("greedy", "c"));
  store.add("greedy", megabyte("e"));
  for (const char* id : {"a", "d", "e"}) EXPECT_TRUE(store.find("greedy", id)) << id;
  EXPECT_TRUE(store.find("modest", "m"));
}

}  // namespace
}  // namespace cleave::server

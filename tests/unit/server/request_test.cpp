#include <set>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "server/request_fixture.hpp"

namespace cleave::server {
namespace {

TEST_F(Requests, EveryOptionReachesTheEngine) {
  const GenerationRequest request = submitted(kText, R"("temperature": 0.5, "top_k": 7, "top_p": 0.75,
      "min_p": 0.25, "repetition_penalty": 1.5, "presence_penalty": -1, "frequency_penalty": 2, "seed": -1,
      "logit_bias": {"10": 3, "9": -100}, "min_tokens": 2, "max_tokens": 4.0, "stop_token_ids": [8], "logprobs": 20)");
  const SamplingOptions& s = request.sampling;
  EXPECT_EQ((std::vector{s.temperature, s.top_p, s.min_p, s.repetition_penalty, s.presence_penalty,
                         s.frequency_penalty}),
            (std::vector<float>{0.5, 0.75, 0.25, 1.5, -1, 2}));
  EXPECT_EQ(s.top_k, 7);
  EXPECT_EQ(s.seed, ~std::uint64_t{0});
  EXPECT_EQ(s.logit_bias, (std::vector<std::pair<TokenId, float>>{{9, -100}, {10, 3}}));
  EXPECT_EQ(request.min_tokens, 2);
  EXPECT_EQ(request.max_tokens, 4);
  EXPECT_EQ(request.stop_tokens, (std::vector{kEos, 8}));
  EXPECT_EQ(request.logprobs, 20);
  EXPECT_FALSE(request.score_prompt);
}

TEST_F(Requests, DefaultsComeFromTheModelAndTheContext) {
  folder.write("generation_config.json", R"({"temperature": 0.5, "top_k": 20, "eos_token_id": 999})");
  restart(folder.load());
  const GenerationRequest plain = submitted(kText, R"("temperature": null, "model": null, "stop": null)");
  EXPECT_EQ(plain.sampling.temperature, 0.5);
  EXPECT_EQ(plain.sampling.top_k, 20);
  EXPECT_EQ(plain.max_tokens, 16);
  EXPECT_EQ(plain.stop_tokens, std::vector{kEos});
  EXPECT_NE(plain.sampling.seed, submitted(kText, "").sampling.seed);
  EXPECT_EQ(submitted(kText, R"("top_k": -1)").sampling.top_k, 0);
  EXPECT_EQ(submitted(kText, R"("temperature": 1e-30)").sampling.temperature, 0);

  const GenerationRequest chat = submitted(kChat, "");
  EXPECT_EQ(chat.max_tokens + chat.prompt.size(), FakeEngine::kLimits.max_model_len);
  EXPECT_EQ(submitted(kChat, R"("max_tokens": 5, "max_completion_tokens": 3)").max_tokens, 3);

  folder.write("generation_config.json", R"({"max_new_tokens": 7})");
  restart(folder.load());
  EXPECT_EQ(submitted(kChat, "").max_tokens, 7);
  EXPECT_EQ(submitted(kText, "").max_tokens, 7);
  EXPECT_EQ(submitted(kChat, R"("max_tokens": 9)").max_tokens, 9);
}

TEST_F(Requests, TheContextHasAnExactEdge) {
  const auto prompt = [](int length) { return "\"prompt\": " + Json(std::vector(length, 5)).dump(); };
  EXPECT_EQ(submitted(kText, prompt(63)).max_tokens, 1);
  EXPECT_EQ(submitted(kText, prompt(60) + R"(, "max_tokens": 4)").max_tokens, 4);
  EXPECT_EQ(submitted(kText, prompt(64) + R"(, "max_tokens": 0, "echo": true)").max_tokens, 0);
  EXPECT_THAT(refusal(kText, prompt(64)), HasSubstr("maximum context length is 64"));
  EXPECT_EQ(submitted(kText, prompt(60) + R"(, "max_tokens": 5)").max_tokens, 4);
  refusal(kText, prompt(65) + R"(, "max_tokens": 0, "echo": true)");
}

TEST_F(Requests, ABadValueIsRefusedByName) {
  for (const char* members : {R"("temperature": -1)",
                              R"("temperature": "hot")",
                              R"("temperature": 1e300)",
                              R"("top_p": -0.1)",
                              R"("top_p": 1.1)",
                              R"("top_k": -2)",
                              R"("top_k": 1.5)",
                              R"("min_p": 2)",
                              R"("repetition_penalty": 0)",
                              R"("presence_penalty": 3)",
                              R"("frequency_penalty": -3)",
                              R"("n": 0)",
                              R"("n": 129)",
                              R"("n": true)",
                              R"("seed": "1")",
                              R"("seed": 1e30)",
                              R"("max_tokens": 0)",

                              R"("max_tokens": -4294967297)",
                              R"("max_completion_tokens": -1)",
                              R"("min_tokens": 64)",

                              R"("stop": 1)",
                              R"("stop_token_ids": [280])",
                              R"("logit_bias": {"280": 1})",
                              R"("logit_bias": {"1x": 1})",
                              R"("logit_bias": {"": 1})",
                              R"("logit_bias": {"1": 101})",
                              R"("logit_bias": [1])",
                              R"("logprobs": 21)",
                              R"("stream": "yes")",
                              R"("stream_options": 1)",
                              R"("model": 1)"}) {
    refusal(kText, members);
    refusal(kChat, members);
  }
  refusal(kText, R"("stop": ["a", 1])", "stop[1]");
  refusal(kText, R"("stream_options": {"include_usage": 1})", "stream_options.include_usage");
  refusal(kChat, R"("top_logprobs": 2)");
  refusal(kChat, R"("chat_template_kwargs": [])");
  refusal(kChat, R"("continue_final_message": true, "add_generation_prompt": true)");
}

TEST_F(Requests, ABadPromptIsRefusedByName) {
  for (const char* prompt :
       {"null", "5", "{}", "[]", "[[]]", "[[5], []]", "[280]", "[-1]", "[1.5]", "[4294967301]", R"([5, "x"])",
        R"(["x", 5])", "[[[5]]]", R"("", "add_special_tokens": false)"}) {
    refusal(kText, fmt::format("\"prompt\": {}", prompt));
  }
  refusal(kText, fmt::format(R"("prompt": {}, "n": 128)", Json(std::vector<std::string>(33, "x")).dump()));
  for (const auto& [messages, param] : std::vector<std::pair<const char*, const char*>>{
           {"null", "messages"},
           {"[]", "messages"},
           {R"(["x"])", "messages[0]"},
           {R"([{"content": "x"}])", "messages[0].role"},
           {R"([{"role": "king", "content": "x"}])", "messages[0].role"},
           {R"([{"role": "function", "content": "x"}])", "messages[0].role"},
           {R"([{"role": "tool", "content": "x", "tool_call_id": 1}])", "messages[0].tool_call_id"},
           {R"([{"role": "assistant", "reasoning": 1}])", "messages[0].reasoning"},
           {R"([{"role": "user", "content": "x", "tool_calls": [{}]}])", "messages[0].tool_calls"},
           {R"([{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": 1}}]}])",
            "messages[0].tool_calls[0].function.arguments"},
           {R"([{"role": "user"}])", "messages[0].content"},
           {R"([{"role": "user", "content": [{"type": "image_url"}]}])", "messages[0].content[0].type"},
           {R"([{"role": "user", "content": [{"type": "text"}]}])", "messages[0].content[0].text"},
           {R"([{"role": "assistant", "tool_calls": [{}]}])", "messages[0].tool_calls[0].function"}}) {
    refusal(kChat, fmt::format("\"messages\": {}", messages), param);
  }
}

TEST_F(Requests, BadToolsAndFormatsAreRefusedByName) {
  engine.max_model_len = 1024;
  const std::string tools = R"("tools": [{"type": "function", "function": {"name": "f"}}], )";
  for (const auto& [members, param] : std::vector<std::pair<std::string, const char*>>{
           {R"("tools": {})", "tools"},
           {R"("tools": [1])", "tools[0]"},
           {R"("tools": [{}])", "tools[0].function"},
           {R"("tools": [{"type": "custom"}])", "tools[0].type"},
           {R"("tools": [{"function": {"name": "a\"b"}}])", "tools[0].function.name"},
           {R"("tools": [{"function": {"name": "f", "parameters": []}}])", "tools[0].function.parameters"},
           {R"("tools": [{"function": {"name": "f", "strict": true, "parameters": {"type": "string"}}}])",
            "tools[0].function.parameters"},
           {R"("tool_choice": "required")", "tool_choice"},
           {tools + R"("tool_choice": "any")", "tool_choice"},
           {tools + R"("tool_choice": {"function": {"name": "g"}})", "tool_choice.function.name"},
           {tools + R"("tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto"}})",
            "tool_choice.allowed_tools.tools"},
           {tools + R"("parallel_tool_calls": 1)", "parallel_tool_calls"},
           {R"("response_format": {})", "response_format.type"},
           {R"("response_format": {"type": "yaml"})", "response_format.type"},
           {R"("response_format": {"type": "json_schema"})", "response_format.json_schema"},
           {R"("response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "x"}}})",
            "response_format.json_schema.schema"},
           {R"("response_format": {"type": "json_object"}, "guided_choice": ["a"])", "guided_choice"},
           {R"("guided_json": "{")", "guided_json"},
           {R"("guided_choice": ["a", ""])", "guided_choice"},
           {R"("structured_outputs": {"regex": "a"})", "structured_outputs.regex"}}) {
    refusal(kChat, members, param);
  }
  refusal(kText, tools + R"("n": 1)");
}

TEST_F(Requests, OnlyWhatIsAskedForIsEnforced) {
  engine.max_model_len = 1024;
  const std::string tools = R"("tools": [{"function": {"name": "f", "parameters": {"$ref": "nowhere"}}},
      {"function": {"name": "g", "strict": null}}], )";
  EXPECT_EQ(submitted(kChat, tools + R"("parallel_tool_calls": false)").grammar, "");
  EXPECT_EQ(submitted(kChat, tools + R"("tool_choice": "none")").prompt, submitted(kChat, "").prompt);
  EXPECT_NE(submitted(kChat, tools + R"("tool_choice": {"function": {"name": "g"}})").grammar, "");
  EXPECT_NE(submitted(kChat, tools + R"("tool_choice": "required")").grammar, "");
  refusal(kChat,
          R"("tools": [{"function": {"name": "f", "strict": true, "parameters": {"$ref": "nowhere"}}}])",
          "tools[0].function.parameters");
}

TEST_F(Requests, ABodyThatIsNoObjectIsRefused) {
  std::string wide = "{";
  for (int i = 0; i < 20000; ++i) wide += fmt::format("\"{}\": 0,", i);
  for (const std::string& body :
       std::vector<std::string>{"", "[]", "{", "{\"prompt\": \"\xFF\"}", R"({"n": 1e999})",
                                std::string(9999, '['), wide + "\"\": 0}"}) {
    const Client::Response response = call(kText, body);
    EXPECT_EQ(response.status, 400);
    EXPECT_THAT(json(response.body)["error"]["message"].dump(), HasSubstr("body"));
  }
}

TEST_F(Requests, WhatIsNotImplementedIsRefusedUnlessItAsksForNothing) {
  for (const char* members :
       {R"("functions": [{}])", R"("moderation": {"model": "m"})", R"("suffix": "x")", R"("top_a": 0.1)",
        R"("best_of": 2)", R"("echo": true)", R"("prompt_logprobs": 0)"}) {
    EXPECT_THAT(refusal(kChat, members), HasSubstr("not implemented"));
  }
  submitted(kChat, R"("tools": [], "tool_choice": "none", "suffix": "", "response_format": {"type": "text"},
      "best_of": 1, "echo": false, "store": false, "audio": null, "priority": 0, "model": "tiny")");
}

TEST_F(Requests, EachKeySaltAndUserHasACacheOfItsOwn) {
  EXPECT_EQ(submitted(kText, "").cache_namespace, "");
  EXPECT_EQ(submitted(kText, R"("cache_salt": "a")").cache_namespace,
            submitted(kChat, R"("cache_salt": "a")").cache_namespace);
  refusal(kText, R"("cache_salt": "")");
  refusal(kChat, fmt::format(R"("cache_salt": "{}")", std::string(1025, 'a')));

  restart(folder.load(), {.port = 0, .api_key = "a", .keys_from_file = {"ab"}});
  std::set<std::string> namespaces;
  for (const char* key : {"a", "ab", "a"}) {
    for (const char* members : {"", R"("cache_salt": "b")", R"("cache_salt": "c")", R"("user_id": "b")"}) {
      const std::string authorization = fmt::format("Authorization: Bearer {}\r\n", key);
      ASSERT_EQ(call(kChat, body_with(kChat, members), authorization).status, 200);
      const std::string digest = engine.request(engine.request_count() - 1).cache_namespace;
      EXPECT_EQ(digest.size(), 32);
      namespaces.insert(digest);
    }
  }
  EXPECT_EQ(namespaces.size(), 8);
}

TEST_F(Requests, AnotherModelIsNotFound) {
  const Client::Response response = call(kText, body_with(kText, R"("model": "other")"));
  EXPECT_EQ(response.status, 404);
  EXPECT_EQ(json(response.body)["error"]["code"], "model_not_found");
  EXPECT_EQ(whole("GET /v1/models/t%69ny"), whole("GET /v1/models")["data"][0]);
  for (const char* line : {"GET /v1/models/other", "GET /v1/models/tiny%6", "GET /v1/models/%"}) {
    EXPECT_EQ(call(line).status, 404) << line;
  }
  EXPECT_THAT(call("GET /v1/models/a+%2F%x%69%").body, HasSubstr("'a+/%xi%'"));
}

TEST_F(Requests, UnknownFieldsAreLoggedOnceAndNotWithoutEnd) {
  testing::internal::CaptureStderr();
  for (int i = 0; i < 150; ++i) submitted(kText, fmt::format(R"("user": "me", "a\nb": 1, "odd{}": 1)", i));
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(log, '\n'), 100);
  EXPECT_THAT(log, HasSubstr(R"("a\nb")"));
  EXPECT_EQ(log.find(R"("a\nb")"), log.rfind(R"("a\nb")"));
  EXPECT_THAT(log, testing::Not(HasSubstr("user")));
}

TEST_F(Requests, MessagesReachTheTemplateAsPlainText) {
  EXPECT_EQ(rendered(R"("messages": [{"role": "developer", "content": "d"},
      {"role": "assistant", "content": null, "tool_calls": [], "refusal": null},
      {"role": "user", "content": [{"type": "text", "text": "x"}, {"type": "text", "text": "y"}]}])"),
            "<s>s:d;a:;u:x\ny;a:");
  EXPECT_EQ(rendered(R"("chat_template_kwargs": {"banner": "!"})"), "<s>!u:x;a:");
  EXPECT_EQ(
      rendered(R"("messages": [{"role": "assistant", "content": [{"type": "refusal", "refusal": "no"}]}])"),
      "<s>a:no;a:");
  EXPECT_EQ(rendered(R"("messages": [{"role": "assistant", "refusal": "no"}])"), "<s>a:no;a:");
  EXPECT_EQ(rendered(R"("add_generation_prompt": false)"), "<s>u:x;");
  EXPECT_EQ(rendered(R"("continue_final_message": true)"), "<s>u:x");
}

TEST_F(Requests, AMissingOrRefusingTemplateSaysSo) {
  folder.write("chat_template.jinja", "{{ raise_exception('roles must alternate') }}");
  restart(folder.load());
  EXPECT_THAT(refusal(kChat, "", "messages"), HasSubstr("roles must alternate"));
  folder.remove("chat_template.jinja");
  restart(folder.load());
  EXPECT_THAT(refusal(kChat, "", "messages"), HasSubstr("--chat-template"));
}

TEST_F(Requests, DeepSeekV32NeedsNoTemplate) {
  engine.max_model_len = 256;
  restart(folder.load_without_template("deepseek_v32"));
  EXPECT_THAT(rendered(""), testing::EndsWith("<｜Assistant｜></think>"));
}

class DeepSeekV4Requests : public Requests {
 protected:
  static constexpr const char* kBosText = "<｜begin of sentence｜>";  // this tokenizer decodes ▁ as a space

  DeepSeekV4Requests() {
    engine.max_model_len = 256;
    restart(folder.load_without_template("deepseek_v4"));
  }

  std::string after_bos(std::string_view members) {
    const std::string prompt = rendered(members);
    EXPECT_THAT(prompt, testing::StartsWith(kBosText));
    return prompt.substr(std::string_view(kBosText).size());
  }
};

TEST_F(DeepSeekV4Requests, ChooseTheModeAndKeepTheirRoles) {
  EXPECT_EQ(after_bos(""), "<｜User｜>x<｜Assistant｜></think>");
  for (const char* members :
       {R"("chat_template_kwargs": {"thinking": true})", R"("reasoning_effort": "low")",
        R"("reasoning_effort": "low", "chat_template_kwargs": {"reasoning_effort": "none"})"}) {
    EXPECT_EQ(after_bos(members), "<｜User｜>x<｜Assistant｜><think>");
  }
  EXPECT_EQ(
      after_bos(R"("continue_final_message": true, "messages": [{"role": "latest_reminder", "content": "r"},
      {"role": "developer", "content": "d"}, {"role": "assistant", "content": "a"}])"),
      "<｜latest_reminder｜>r<｜User｜>d<｜Assistant｜></think>a");
  EXPECT_THAT(refusal(kChat, R"("reasoning_effort": "huge")"), HasSubstr("one of none, "));
  refusal(kChat, R"("reasoning_effort": 5)");
  refusal(kText, R"("reasoning_effort": "low")");
}

TEST_F(DeepSeekV4Requests, TakeTheirParagraphsFromTheCheckpoint) {
  const char* const effort = R"("reasoning_effort": "max")";
  const char* const tools = R"("chat_template_kwargs": {"tools": [{"function": {"name": "f"}}]})";
  for (const char* members : {effort, tools, R"("tools": [{"function": {"name": "f"}}])"}) {
    EXPECT_THAT(refusal(kChat, members, "messages"), HasSubstr("encoding/encoding_dsv4.py"));
  }
  folder.write("encoding/encoding_dsv4.py",
               "REASONING_EFFORT_MAX = 'Ponder.'\nTOOLS_TEMPLATE = '{tool_schemas}'");
  restart(folder.load_without_template("deepseek_v4"));
  EXPECT_EQ(after_bos(effort), "Ponder.<｜User｜>x<｜Assistant｜><think>");
  EXPECT_EQ(after_bos(tools), "\n\n{\"name\": \"f\"}<｜User｜>x<｜Assistant｜></think>");
}

TEST_F(Requests, ATokenizerWiderThanTheModelCannotReachTheEngine) {
  Json added;
  for (int id = 261; id <= 280; ++id) added[std::to_string(id)]["content"] = fmt::format("<{}>", id);
  folder.write("tokenizer_config.json", Json{{"added_tokens_decoder", added}}.dump());
  restart(folder.load());
  const Client::Response response = call(kText, R"({"prompt": "<280>"})");
  EXPECT_EQ(response.status, 400);
  EXPECT_THAT(response.body, HasSubstr("token 280"));
}

}  // namespace
}  // namespace cleave::server

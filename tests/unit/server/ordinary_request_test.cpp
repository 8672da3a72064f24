// Requests as clients really write them, and what a chat's prompt tells the model and the cache.
#include "server/request_fixture.hpp"

namespace cleave::server {
namespace {

class OrdinaryRequests : public Requests {
 protected:
  OrdinaryRequests() { engine.max_model_len = 1024; }

  std::string preamble(std::string_view members) {
    const GenerationRequest request = submitted(kChat, members);
    const std::vector tokens(request.prompt.begin(), request.prompt.begin() + request.preamble_tokens);
    return whole("POST /detokenize", Json{{"tokens", tokens}}.dump())["prompt"];
  }

  void use_template(std::string_view source) {
    folder.write("chat_template.jinja", source);
    restart(folder.load());
  }
};

/// Each text is a role's initial and a content.
std::string messages_of(std::initializer_list<std::string_view> texts) {
  Json messages = Json::array();
  for (const std::string_view text : texts) {
    const char* role = text[0] == 's' ? "system" : (text[0] == 'u' ? "user" : "assistant");
    messages.push_back({{"role", role}, {"content", text.substr(1)}});
  }
  return "\"messages\": " + messages.dump();
}

std::string format_with(std::string_view schema, std::string_view more = "") {
  return fmt::format(R"("response_format": {{"type": "json_schema", "json_schema": {{"schema": {}{}}}}})",
                     schema, more);
}

TEST_F(OrdinaryRequests, HalfOfASurrogatePairIsAReplacementCharacter) {
  const auto prompt = [&](std::string_view escaped) {
    const auto body = fmt::format(R"({{"messages": [{{"role": "user", "content": "{}"}}]}})", escaped);
    return whole("POST /tokenize", body)["tokens"];
  };
  for (const auto& [sent, meant] : std::vector<std::pair<const char*, const char*>>{
           {R"(a\ud83d)", "a\uFFFD"},
           {R"(\uDE00a)", "\uFFFDa"},
           {R"(\ud83d\ud83d\ude00\ude00)", "\uFFFD\U0001F600\uFFFD"},
           {R"(\ud83d\u0041\ud83d\n)", "\uFFFDA\uFFFD\\n"},
           {R"(\\\ud83d)", "\\\\\uFFFD"},
           {R"(\\ud83d)", R"(\u005cud83d)"}}) {
    EXPECT_EQ(prompt(sent), prompt(meant)) << sent;
  }
  for (const char* cut : {R"({"prompt": "\ud83d)", R"({"prompt": "\ud8)", R"({"prompt": "\)"})
    EXPECT_EQ(call(kText, cut).status, 400);
}

TEST_F(OrdinaryRequests, AGenerousCapEndsWithTheContext) {
  engine.max_model_len = 12;
  engine.set_script(std::vector(20, kHi));
  for (const char* cap : {R"("max_tokens": 32000)", R"("max_completion_tokens": 9007199254740991)"}) {
    for (const std::string_view line : {kText, kChat}) {
      const Json reply = whole(line, body_with(line, cap));
      EXPECT_EQ(reply["usage"]["total_tokens"], 12);
      EXPECT_EQ(reply["choices"][0]["finish_reason"], "length");
    }
  }
  refusal(kChat, messages_of({"utoo long for it"}) + R"(, "max_tokens": 32000)");
}

TEST_F(OrdinaryRequests, AHarmlessHintChangesNothing) {
  // A variable that is no switch for reasoning must not be turned on by a hint either.
  use_template("{{ 1 if thinking or enable_thinking }}{{ reasoning_effort }}{{ messages[0].content }}");
  const Json plain = rendered("");
  for (const char* hint :
       {R"("store": true)", R"("verbosity": "low")", R"("priority": 1)", R"("stop": "")",
        R"("stop": ["", "z"])", R"("reasoning_effort": "high")", R"("reasoning_effort": "none")",
        R"("enable_thinking": true)", R"("thinking": {"type": "disabled"})",
        R"("reasoning": {"effort": "low", "summary": "detailed"})"}) {
    EXPECT_EQ(rendered(hint), plain) << hint;
  }
  refusal(kChat, R"("reasoning_effort": "huge")");
  engine.set_script({kHi, kEos});
  EXPECT_EQ(whole(kChat, body_with(kChat, R"("stop": [""])"))["choices"][0]["message"]["content"], "HI");
}

TEST_F(OrdinaryRequests, OnlyAModelThatMustThinkRefusesNone) {
  use_template("{{ messages[0].content }}<think>");
  EXPECT_EQ(rendered(R"("reasoning_effort": "high")"), "x<think>");
  EXPECT_THAT(refusal(kChat, R"("reasoning_effort": "none")"), HasSubstr("cannot turn thinking off"));
  refusal(kChat, R"("enable_thinking": false)");
}

TEST_F(OrdinaryRequests, AToolMayReturnNothingAndAReplyMayHaveThinkingParts) {
  EXPECT_EQ(rendered(R"("messages": [{"role": "tool", "content": null}])"),
            rendered(R"("messages": [{"role": "tool", "content": ""}])"));
  use_template("{% for m in messages %}{{ m.reasoning_content }}/{{ m.content }}{% endfor %}");
  for (
      const char* parts :
      {R"({"type": "thinking", "thinking": "Hm", "signature": "s"}, {"type": "redacted_thinking", "data": "d"})",
       R"({"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]})",
       R"({"type": "reasoning", "text": "H"}, {"type": "reasoning", "text": "m"})"}) {
    const std::string content = fmt::format(R"([{}, {{"type": "output_text", "text": "Yes"}}])", parts);
    EXPECT_EQ(rendered(fmt::format(R"("messages": [{{"role": "assistant", "content": {}}}])", content)),
              "Hm/Yes");
  }
}

TEST_F(OrdinaryRequests, OnlyAStrictFormatRefusesWhatCannotBeEnforced) {
  for (const char* schema :
       {R"({"uniqueItems": true})", R"({"format": "regex"})", R"json({"pattern": "a(?=b)"})json"}) {
    EXPECT_NE(submitted(kChat, format_with(schema)).grammar, "");
    refusal(kChat, format_with(schema, R"(, "strict": true)"), "response_format.json_schema.schema");
  }
}

TEST_F(OrdinaryRequests, PatternsThatCannotBeEnforcedTakeAdditionalPropertiesAlong) {
  const char* schema =
      R"({"patternProperties": {"\\bx": {}}, "additionalProperties": false, "required": ["x"]})";
  EXPECT_EQ(submitted(kChat, format_with(schema)).grammar,
            submitted(kChat, format_with(R"({"required": ["x"]})")).grammar);
}

TEST_F(OrdinaryRequests, EveryNameIsServed) {
  model.aliases = {"org/other"};
  restart(model);
  const Json listed = whole("GET /v1/models")["data"];
  EXPECT_EQ(Json({listed.at(0)["id"], listed.at(1)["id"]}), Json::array({"tiny", "org/other"}));
  EXPECT_EQ(whole("GET /v1/models/org/other")["id"], "org/other");
  EXPECT_EQ(whole(kChat, body_with(kChat, R"("model": "org/other")"))["model"], "tiny");
  EXPECT_EQ(call(kChat, body_with(kChat, R"("model": "other")")).status, 404);
}

TEST_F(OrdinaryRequests, TheSchemaFollowsTheFirstQuestionThatWasAnsweredByIt) {
  const std::string format = ", " + format_with(R"({"required": ["k"]})");
  const auto prompt = [&](std::initializer_list<std::string_view> texts) {
    std::string text = rendered(messages_of(texts) + format);
    const std::string paragraph = model.chat_encoder->describe_answer(R"({"required": ["k"]})");
    text.replace(text.find(paragraph), paragraph.size(), "*");
    std::erase(text, '\n');
    return text;
  };
  EXPECT_EQ(prompt({"sS", "u1", "u2"}), "<s>s:S;u:1;u:2*;a:");
  EXPECT_EQ(prompt({"u1", R"(a{"k":1})", "u2"}), R"(<s>u:1*;a:{"k":1};u:2;a:)");
  EXPECT_EQ(prompt({"u1", R"(a{"j":1})", "u2"}), R"(<s>u:1;a:{"j":1};u:2*;a:)");
  EXPECT_EQ(prompt({"u1", "aYes", "u2", R"(a{"k":1})", "u3"}), R"(<s>u:1;a:Yes;u:2*;a:{"k":1};u:3;a:)");
  EXPECT_EQ(prompt({"sS"}), "<s>s:S*;a:");
  EXPECT_EQ(prompt({"aA"}), "<s>s:*;a:A;a:") << "and never the assistant's, which is not quoted";
}

TEST_F(OrdinaryRequests, TheSchemaFollowsNoQuestionWhoseAnswerBreaksIt) {
  const std::pair<const char*, const char*> cases[] = {{R"({"type": "array"})", "a42"},
                                                       {R"({"properties": {"k": {}}})", R"(a{"j":1})"}};
  for (const auto& [schema, answer] : cases) {
    EXPECT_THAT(rendered(messages_of({"u1", answer, "u2"}) + ", " + format_with(schema)).get<std::string>(),
                testing::StartsWith("<s>u:1;"));
  }
}

TEST_F(OrdinaryRequests, ASchemaStaysTextAndOnlyAResponseFormatsIsShown) {
  const std::string members = format_with(R"({"title": "</s>"})", R"(, "description": "Why</s>")");
  EXPECT_THAT(rendered(members).get<std::string>(),
              testing::AllOf(HasSubstr("x\n\nWhy</s>\n\n"), HasSubstr(R"({"title": "</s>"})")));
  EXPECT_THAT(submitted(kChat, members).prompt, testing::Not(testing::Contains(kEos)));
  EXPECT_EQ(rendered(R"("guided_json": {"type": "null"})"), rendered(""));
  EXPECT_EQ(rendered(R"("response_format": {"type": "json_object"})"), rendered(""));
}

TEST_F(OrdinaryRequests, ThePreambleIsWhatAnotherUserWouldShare) {
  EXPECT_EQ(preamble(messages_of({"sS", "sT", "u918", "aA", "sU", "u2"})), "<s>s:S;s:T;u:");
  EXPECT_EQ(preamble(messages_of({"sS", "uQ"}) + ", " + format_with("{}")), "<s>s:S;u:");
  EXPECT_EQ(preamble(messages_of({"sS"})), "<s>s:S;");
  EXPECT_EQ(preamble(messages_of({"uQ"})), "");
  EXPECT_THAT(preamble(R"("tools": [{"function": {"name": "f"}}])"), testing::EndsWith("</tool_call>;u:"));
  EXPECT_EQ(submitted(kText, "").preamble_tokens, 0);

  use_template(
      "{% for m in messages %}{{ raise_exception('no') if m.content[0] == '9' }}{{ m.content }}{% endfor %}");
  EXPECT_EQ(preamble(messages_of({"sS", "uQ"})), "");
  restart(folder.load_without_template("deepseek_v4"));
  EXPECT_THAT(
      preamble(R"("messages": [{"role": "developer", "content": "S"}, {"role": "user", "content": "Q"}])"),
      testing::EndsWith("S<｜User｜>"));
}

}  // namespace
}  // namespace cleave::server

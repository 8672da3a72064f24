#include "text/reply/reply_parser.hpp"

#include <array>
#include <random>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "base/json.hpp"
#include "reply/reply_checks.hpp"

namespace cleave::reply {
namespace {

constexpr const char* kShell = R"({"command": "ls 2>&1 <é> \"}\\", "options": {"depth": [1, null]}})";

Reply two_calls(std::string reasoning, std::string content) {
  return {std::move(reasoning), std::move(content), {{0, "shell", kShell}, {1, "now", "{}"}}};
}

TEST(ReplyParser, LeavesAReplyWithoutMarkupAlone) {
  for (const char* text :
       {"", "\n\nhi\n", "a <", "<thin", "<thing>", "\n", "so <think>a</think>", "<tool_cal"}) {
    expect_content({}, text);
    expect_content({.reasoning = Reasoning::possible, .calls = &formats.hermes}, text);
  }
  expect_content({}, "<think>a</think><tool_call>{\"name\": \"f\"}</tool_call>");
}

TEST(ReplyParser, SeparatesReasoningFromContent) {
  const Reply parts{.reasoning = "a </thin\n\nb", .content = "c </think>\n"};
  expect_reply({.reasoning = Reasoning::possible}, "<think>\na </thin\n\nb\n</think>\n\nc </think>\n", parts);
  expect_reply({.reasoning = Reasoning::open}, "a </thin\n\nb</think>c </think>\n", parts);
  expect_reply({.reasoning = Reasoning::open}, "\n<think>a </thin\n\nb</think>c </think>\n", parts);
  expect_reply({.reasoning = Reasoning::possible}, "<think>\n\n</think>\n\nc", {.content = "c"});
}

TEST(ReplyParser, UnclosedReasoningIsNotContent) {
  expect_reply({.reasoning = Reasoning::open}, "still <", {.reasoning = "still <"});
  expect_reply({.reasoning = Reasoning::open}, "<", {.reasoning = "<"});
}

TEST(ReplyParser, OnlyCallsThatEndTheReplyLeaveTheReasoning) {
  for (const ToolCallFormat* format :
       {&formats.hermes, &formats.granite, &formats.deepseek_v3, &formats.deepseek_v31, &formats.deepseek_v4,
        &formats.kimi_k2, &formats.qwen3_coder, &formats.glm}) {
    const ReplyFormat reply_format{.reasoning = Reasoning::open, .calls = format};
    const std::string arguments = format->kind == ToolCallFormat::Kind::tagged ? "" : "{}";
    const std::string reasoning_with_call =
        "Hm. " + write_calls(*format, std::vector<Call>{{"draft", arguments}});
    const std::string block = write_calls(*format, std::vector<Call>{{"f", arguments}, {"g", arguments}});
    const std::vector<ToolCallDelta> calls = {{0, "f", "{}"}, {1, "g", "{}"}};
    expect_reply(reply_format, block, {.calls = calls});
    expect_reply(reply_format, fmt::format("{} No:\n\n{}\n", reasoning_with_call, block),
                 {.reasoning = reasoning_with_call + " No:", .calls = calls});
    expect_reply(reply_format, fmt::format("{}</think>{}", reasoning_with_call, block),
                 {.reasoning = reasoning_with_call, .calls = calls});
    expect_reply(reply_format, reasoning_with_call + "</think>", {.reasoning = reasoning_with_call});
    expect_reply(reply_format, reasoning_with_call + " No. ", {.reasoning = reasoning_with_call + " No. "});
    const std::string mention = fmt::format("Use {}", format->openers.front());
    expect_reply(reply_format, mention, {.reasoning = mention});

    ReplyParser parser(reply_format);
    EXPECT_EQ(parser.push(reasoning_with_call + " No.").reasoning, reasoning_with_call + " No.");
    EXPECT_EQ(parser.push(block), Reply());
    EXPECT_EQ(parser.cut(), Reply{.reasoning = block});
  }
  expect_reply({.reasoning = Reasoning::open, .calls = &formats.granite, .ends_with_first_call = true},
               R"(<|tool_call|>[{"name": "f"}, {"name": "g"}])", {.calls = {{0, "f", "{}"}}});
}

TEST(ReplyParser, ACallNeedsNoBlock) {
  const ReplyFormat reply_format{.calls = &formats.deepseek_v4};
  const std::string call = "<｜DSML｜invoke name=\"f\">\n</｜DSML｜invoke>";
  const Reply expected{.content = "A", .calls = {{0, "f", "{}"}, {1, "f", "{}"}}};
  for (const char* end : {"", "\n", "\n</｜DSML｜tool_calls>"})
    expect_reply(reply_format, fmt::format("A\n\n{0}\n{0}{1}", call, end), expected);
  expect_reply({.reasoning = Reasoning::open, .calls = reply_format.calls}, "Hm.\n" + call,
               {.reasoning = "Hm.", .calls = {{0, "f", "{}"}}});
  expect_content(reply_format, "<｜DSML｜invoke name=\"no\nname");
  expect_content({}, call);
}

TEST(ReplyParser, ReadsQwen3) {
  expect_reply(
      {.reasoning = Reasoning::possible, .calls = &formats.hermes},
      fmt::format("<think>\nHm.\n</think>\n\nWait.\n<tool_call>\n{{\"name\": \"shell\", \"arguments\": {}}}\n"
                  "</tool_call>\n<tool_call>\n{{\"name\": \"now\", \"arguments\": {{}}}}\n</tool_call>\n",
                  kShell),
      two_calls("Hm.", "Wait."));
}

TEST(ReplyParser, ReadsGraniteAndNotesItsStyle) {
  for (const auto& [opener, first, second] :
       {std::array{"<|tool_call|>", "_style2", ""}, std::array{"<tool_call>", "_style3", "_style1"}}) {
    const auto block = [&](const char* last) {
      return fmt::format(R"({}[{{"arguments": {}, "name": "shell"}}, {}])", opener, kShell, last);
    };
    expect_reply({.calls = &formats.granite}, block(R"({"name":"now"})"),
                 {.calls = {{0, "shell", kShell, first}, {1, "now", "{}", second}}});
    const std::vector<Call> calls = {{"shell", kShell, CallStyle::of_id(std::string("call_1") + first)},
                                     {"now", "{}", CallStyle::of_id(std::string("call_2") + second)}};
    EXPECT_EQ(write_calls(formats.granite, calls), block(R"({"name": "now", "arguments": {}})"));
  }
}

TEST(ReplyParser, KeepsTheLineBreaksThatTheTemplateWouldNotWrite) {
  const ReplyFormat reply_format{.reasoning = Reasoning::open,
                                 .calls = &formats.hermes,
                                 .line_breaks = {.are_kept_in_reasoning = true, .dropped_before_calls = 1}};
  const std::string call = R"(<tool_call>{"name": "f"}</tool_call>)";
  const std::vector<ToolCallDelta> calls = {{0, "f", "{}"}};
  expect_reply(reply_format, "\na\n\n</think>\nb\n\n" + call, {"\na\n\n", "b\n", calls});
  expect_reply(reply_format, "\n<think>\n</think>b\n" + call, {"\n", "b", calls});
  expect_reply(reply_format, "a</think>\n\n" + call, {"a", "", calls});
  expect_reply(reply_format, "</think>b\n\n<tool_call>no", {.content = "b\n\n<tool_call>no"});
}

TEST(ReplyParser, ReadsDeepSeekV3) {
  expect_reply(
      {.reasoning = Reasoning::open, .calls = &formats.deepseek_v3},
      fmt::format(
          "Hm.\n</think>\n\nWait.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>shell\n"
          "```json\n{}\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>now\n"
          "```json\n{{}}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
          kShell),
      two_calls("Hm.", "Wait."));
}

TEST(ReplyParser, ReadsDeepSeekV31) {
  const ReplyFormat reply_format{.calls = &formats.deepseek_v31};
  expect_reply(
      reply_format,
      fmt::format("<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>shell<｜tool▁sep｜>{}<｜tool▁call▁end｜>"
                  "<｜tool▁call▁begin｜>now<｜tool▁sep｜><｜tool▁call▁end｜><｜tool▁calls▁end｜>",
                  kShell),
      two_calls("", ""));
  expect_reply(reply_format,
               "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>{\n}<｜tool▁calls▁end｜>",
               {.calls = {{0, "function", "{\n}"}}});
}

TEST(ReplyParser, ReadsDsml) {
  constexpr std::string_view kText = R"(Hm.</think>Wait.

<｜DSML｜{0}>
<｜DSML｜invoke name="shell">
<｜DSML｜parameter name="command" string="true">ls 2>&1 <é> "}}\</｜DSML｜parameter>
<｜DSML｜parameter name="options" string="false">{{"depth": [1, null]}}</｜DSML｜parameter>
</｜DSML｜invoke>
<｜DSML｜invoke name="now">

</｜DSML｜invoke>
</｜DSML｜{0}>)";
  expect_reply({.reasoning = Reasoning::open, .calls = &formats.deepseek_v4},
               fmt::format(kText, "tool_calls"), two_calls("Hm.", "Wait."));
  expect_reply({.reasoning = Reasoning::open, .calls = &formats.deepseek_v32},
               fmt::format(kText, "function_calls"), two_calls("Hm.", "Wait."));
}

TEST(ReplyParser, ReadsKimi) {
  const ReplyFormat reply_format{.reasoning = Reasoning::possible, .calls = &formats.kimi_k2};
  expect_reply(
      reply_format,
      fmt::format("<think>Hm.</think>Wait.<|tool_calls_section_begin|><|tool_call_begin|>functions.shell:11"
                  "<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_call_begin|> functions.now:12 "
                  "<|tool_call_argument_begin|> {{}} <|tool_call_end|><|tool_calls_section_end|>",
                  kShell),
      two_calls("Hm.", "Wait."));
  for (const auto& [id, name] :
       {std::pair{"functions.a.b:1:0", "a.b:1"}, {"f2", "f2"}, {"functions.function:0", "function"}}) {
    expect_reply(reply_format, fmt::format("<|tool_call_begin|>{}<|tool_call_argument_begin|>\n{{}}", id),
                 {.calls = {{0, name, "{}"}}});
  }
}

TEST(ReplyParser, ReadsQwen3CoderWithOrWithoutItsBlocks) {
  constexpr std::string_view kText = R"(Hm.
</think>

Wait.

{0}<function=shell>
<parameter=command>
ls 2>&1 <é> "}}\
</parameter>
<parameter=options>
{{"depth": [1, null]}}
</parameter>
</function>
{1}{0}<function=now>
</function>
{1})";
  for (const char* open : {"<tool_call>\n", ""}) {
    for (const char* close : {"</tool_call>\n", ""}) {
      const auto tools = std::make_shared<const KnownTools>(KnownTools{{"shell", {}}, {"now", {}}});
      expect_reply({.reasoning = Reasoning::open, .calls = &formats.qwen3_coder, .tools = tools},
                   fmt::format(kText, open, close), two_calls("Hm.", "Wait."));
    }
  }
  expect_reply({.calls = &formats.qwen3_coder},
               "<tool_call><function=f><parameter=a>b</parameter></tool_call>",
               {.calls = {{0, "f", R"({"a": "b"})"}}});
  expect_content({.calls = &formats.qwen3_coder}, "Write <tool_call> and <function=\nfirst.");
}

TEST(ReplyParser, ReadsGlm) {
  constexpr std::string_view kText =
      R"(Hm.</think>Wait.<tool_call>shell{0}<arg_key>command</arg_key>{0}<arg_value>ls 2>&1 <é> "}}\</arg_value>{0})"
      R"(<arg_key>options</arg_key>{0}<arg_value>{{"depth": [1, null]}}</arg_value>{0}</tool_call>{0})"
      "<tool_call>now{0}</tool_call>";
  for (const char* space : {"", "\n"}) {
    expect_reply({.reasoning = Reasoning::open, .calls = &formats.glm}, fmt::format(kText, space),
                 two_calls("Hm.", "Wait."));
  }
  for (const char* text : {"Use <tool_call> and </tool_call>.", R"(<tool_call>{"name":"f"}</tool_call>)"})
    expect_content({.calls = &formats.glm}, text);
}

TEST(ReplyParser, ALlamaCallIsAWholeReplyThatNamesATool) {
  const ReplyFormat reply_format{.calls = &formats.llama3, .tools = tool_f(kAnyType)};
  for (const char* text : {R"({"name": "f", "parameters": {"a": 1}})",
                           R"(<|python_tag|>{"type": "function", "name": "f", "parameters": {"a": 1}})",
                           "\n"
                           R"({"parameters": {"a": 1}, "name": "f"})"}) {
    expect_reply(reply_format, text, {.calls = {{0, "f", R"({"a": 1})"}}});
  }
  for (const char* text : {R"({"name": "Ann", "parameters": {}})", R"({"age": 3, "name": "f"})", "{}", "{x}",
                           R"(Send {"name": "f", "parameters": {}})"}) {
    expect_content(reply_format, text);
  }
  EXPECT_EQ(ReplyParser(reply_format).push(R"({"age": 3)").content, R"({"age": 3)");
}

TEST(ReplyParser, DsmlValuesAlwaysMakeJson) {
  const auto expect_value = [](bool is_text, std::string_view written, std::string_view json) {
    const std::string text = fmt::format(
        R"(<｜DSML｜tool_calls><｜DSML｜invoke name="f"><｜DSML｜parameter name="k" string="{}">{}</｜DSML｜parameter>)",
        is_text, written);
    const Reply expected{.calls = {{0, "f", fmt::format(R"({{"k": {}}})", json)}}};
    for (const char* end :
         {"</｜DSML｜invoke></｜DSML｜tool_calls>", "</｜DSML｜tool_calls>", "\n</｜DSML｜inv", ""}) {
      expect_reply({.calls = &formats.deepseek_v4}, text + end, expected);
    }
  };
  expect_value(true, "\n\t</div>\x01</｜DSML｜par\n", R"("\n\t</div>\u0001</｜DSML｜par\n")");
  expect_value(true, "", R"("")");
  expect_value(true, "5", R"("5")");
  expect_value(false, "5", "5");
  expect_value(false, R"(["</｜DSML｜parameter>"])", R"(["</｜DSML｜parameter>"])");
  expect_value(false, "it\"s", R"("it\"s")");
  expect_value(false, "[1, ", R"("[1, ")");
  expect_value(false, std::string_view("1\0x", 3), R"("1\u0000x")");
  expect_value(false, "", R"("")");
}

TEST(ReplyParser, ToleratesMistakesInJsonCalls) {
  const ReplyFormat reply_format{.calls = &formats.hermes};
  const Reply expected{.calls = {{0, "f", R"({"a": "</tool_call>"})"}}};
  for (const char* text :
       {R"(<tool_call>{"name": "f", "arguments": {"a": "</tool_call>"}})",
        R"(<tool_call>{"name": "f", "arguments": {"a": "</tool_call>"}</tool_call>)",
        R"(<tool_call>{"name": "f", "arguments": {"a": "</tool_call>"}}}</tool_call>)",
        R"(<tool_call>{"id": 7, "name": "f", "parameters": {"a": "</tool_call>"}}</tool_call>)",
        R"(<tool_call>{"name": "\u0066", "arguments": "{\"a\": \"</tool_call>\"}"}</tool_call>)"}) {
    expect_reply(reply_format, text, expected);
  }
  expect_reply(reply_format, R"(<tool_call>{"name": "f", "arguments": null}</tool_call>)",
               {.calls = {{0, "f", "{}"}}});
  expect_reply(reply_format, R"(<tool_call>{"name": "f", "arguments": {"a": [</tool_call>)",
               {.calls = {{0, "f", R"({"a": [)"}}});
  expect_reply(reply_format, "A\n<tool_call>{\"name\": \"f\"}</tool_call> \nB",
               {.content = "A\nB", .calls = {{0, "f", "{}"}}});
}

TEST(ReplyParser, MarkupThatMakesNoCallIsContent) {
  for (const char* text :
       {"Write <tool_call> first.", "<tool_call>", "<tool_call></tool_call>\n",
        R"(<tool_call>{"name": 5}</tool_call>)", R"(<tool_call>{"arguments": {}}</tool_call>)",
        R"(<tool_call>{"na)", "<tool_call>\n<function=f>\n</function>\n</tool_call>"}) {
    expect_content({.calls = &formats.hermes}, text);
  }
  expect_content({.calls = &formats.deepseek_v3}, "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>no\nname");
  expect_content({.calls = &formats.deepseek_v4}, "\n\n<｜DSML｜tool_calls>\nNone.");
  expect_reply({.calls = &formats.hermes}, R"(Use <tool_call>: <tool_call>{"name": "f"})",
               {.content = "Use <tool_call>: ", .calls = {{0, "f", "{}"}}});
}

TEST(ReplyParser, CanEndWithTheFirstCall) {
  const ReplyFormat reply_format{.calls = &formats.granite, .ends_with_first_call = true};
  const std::string text = R"(<|tool_call|>[{"name": "f"}, {"name": "g"}] Done.)";
  expect_reply(reply_format, text, {.calls = {{0, "f", "{}"}}});
  ReplyParser parser(reply_format);
  parser.push(text);
  EXPECT_TRUE(parser.has_ended());
}

TEST(ReplyParser, AJsonAnswerMayQuoteACall) {
  const ReplyFormat reply_format{.calls = &formats.deepseek_v31, .calls_exclude_content = true};
  const std::string call = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{}<｜tool▁call▁end｜>";
  expect_content(reply_format, fmt::format(R"(["{}"])", call));
  expect_reply(reply_format, call, {.calls = {{0, "f", "{}"}}});
}

TEST(ReplyParser, ArgumentsStreamAsTheyCome) {
  EXPECT_EQ(
      ReplyParser({.calls = &formats.hermes}).push(R"(<tool_call>{"name": "f", "arguments": {"a": "b)").calls,
      (std::vector<ToolCallDelta>{{0, "f", R"({"a": "b)"}}));
  EXPECT_EQ(
      ReplyParser({.calls = &formats.deepseek_v4})
          .push(
              R"(<｜DSML｜tool_calls><｜DSML｜invoke name="f"><｜DSML｜parameter name="a" string="true">b</)")
          .calls,
      (std::vector<ToolCallDelta>{{0, "f", R"({"a": "b)"}}));
  for (const Types types : {kString, kString | kNull}) {
    EXPECT_EQ(ReplyParser({.calls = &formats.qwen3_coder, .tools = tool_f(types)})
                  .push("<tool_call>\n<function=f>\n<parameter=a>\nb\n")
                  .calls,
              (std::vector<ToolCallDelta>{{0, "f", R"({"a": "b)"}}));
  }
}

TEST(ReplyParser, RandomMarkupParsesAlikeInAnyChunks) {
  std::mt19937 random(1);
  for (const ToolCallFormat* format : formats.all()) {
    const ArgumentTags& tags = format->has_bare_values() ? format->tags : formats.deepseek_v4.tags;
    const std::string start = fmt::format("{}{}f{}", format->open, format->before_name, format->after_name);
    const std::string argument = fmt::format("{}a{}", tags.open, tags.before_json);
    const std::vector<std::string_view> words = {start,
                                                 start,
                                                 format->open,
                                                 format->before_name,
                                                 format->after_name,
                                                 format->end,
                                                 format->close,
                                                 kThink,
                                                 kEndThink,
                                                 tags.open,
                                                 tags.before_text,
                                                 tags.before_json,
                                                 tags.close,
                                                 argument,
                                                 argument,
                                                 "[",
                                                 "\n",
                                                 "{}",
                                                 "{\"a\": ",
                                                 "\"",
                                                 "\\",
                                                 "}",
                                                 "<",
                                                 "`",
                                                 "\"name\"",
                                                 "function",
                                                 " ",
                                                 ","};
    for (int round = 0; round < 3000; ++round) {
      std::string text;
      for (int count = random() % 14; count > 0; --count) text += words[random() % words.size()];
      const ReplyFormat reply_format{static_cast<Reasoning>(random() % 3), format, random() % 4 == 0,
                                     random() % 4 == 0, tool_f(1 + random() % kAnyType)};
      ASSERT_EQ(parse(reply_format, bytes_of(text)), parse(reply_format, {text})) << text;
    }
  }
}

}  // namespace
}  // namespace cleave::reply

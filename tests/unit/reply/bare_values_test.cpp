// Qwen3-Coder's and GLM's calls, whose values have neither quotes nor a type, and near misses of calls.

#include "base/json.hpp"
#include "reply/reply_checks.hpp"

namespace cleave::reply {
namespace {

TEST(ReplyParser, TheSchemaTypesABareValue) {
  const auto expect_value = [](Types types, std::string_view written, std::string_view json) {
    for (const ToolCallFormat* format : {&formats.qwen3_coder, &formats.glm}) {
      const std::vector<Call> calls = {{"f", format->tags.write("k", written, /*is_text=*/true)}};
      expect_reply({.calls = format, .tools = tool_f(types)}, write_calls(*format, calls),
                   {.calls = {{0, "f", fmt::format(R"({{"k": {}}})", json)}}});
    }
  };
  for (const char* json : {"5", "-1.5e3", "true", "null", "[1]", "{}"}) {
    expect_value(kString, json, fmt::format("\"{}\"", json));
    expect_value(kAnyType, json, json);
    expect_value(kInteger, json, json);
  }
  expect_value(kString, "\n  a\n\n", R"("\n  a\n\n")");
  expect_value(kString, "", R"("")");
  expect_value(kString | kNull, "null", "null");
  expect_value(kString | kNull, "5", R"("5")");
  expect_value(kString | kInteger, "1.5", R"("1.5")");
  expect_value(kString | kArray, "[\"a", R"("[\"a")");
  expect_value(kAnyType, "\"a\"", R"("\"a\"")");
  expect_value(kAnyType, "True", R"("True")");
  expect_value(kBoolean, "True", "true");
  expect_value(kInteger | kNull, "None", "null");
  expect_value(kBoolean, "TRUE", "true");
  expect_value(kBoolean, "fAlse", "false");
  expect_value(kArray | kNull, "NULL", "null");
  expect_value(kArray | kNull, "none", "null");
  expect_value(kString | kNull, "None", "null");
  expect_value(kString | kNull, "none", R"("none")");
  expect_value(kString | kBoolean, "TRUE", R"("TRUE")");
  expect_value(kInteger, "True", R"("True")");
  expect_value(kInteger, " 5 ", "5");
  expect_value(kInteger, "five", R"("five")");
  expect_value(kArray, R"(["</parameter></arg_value>"])", R"(["</parameter></arg_value>"])");
  for (const Types types : {kArray, kArray | kString, kAnyType}) {
    constexpr std::string_view kQuoted = R"(["</parameter></function></arg_value></tool_call>"])";
    expect_value(types, kQuoted, kQuoted);
  }
}

/// A call of `f`, which declares the string `s`, the integer `n` and the list `a`. A second call may follow.
void expect_arguments(const ToolCallFormat& format, const std::string& text, const std::string& json) {
  const ArgumentTypes types{.listed = {{"s", kString}, {"n", kInteger}, {"a", kArray}}};
  const ReplyFormat reply_format{.calls = &format,
                                 .tools = std::make_shared<const KnownTools>(KnownTools{{"f", types}})};
  expect_reply(reply_format, text, {.calls = {{0, "f", json}}});
  const std::string next = write_calls(format, std::vector<Call>{{"f", format.tags.write("s", "y", true)}});
  expect_reply(reply_format, text + next, {.calls = {{0, "f", json}, {1, "f", R"({"s": "y"})"}}});
}

void expect_qwen(std::string_view arguments, const std::string& json) {
  for (const char* close : {"\n</tool_call>", "", "\n"}) {
    expect_arguments(formats.qwen3_coder,
                     fmt::format("<tool_call>\n<function=f>\n{}\n</function>{}", arguments, close), json);
  }
}

void expect_glm(std::string_view arguments, const std::string& json) {
  expect_arguments(formats.glm, fmt::format("<tool_call>f{}</tool_call>", arguments), json);
}

TEST(ReplyParser, ABareValueNeedsNoClosingTag) {
  expect_qwen("<parameter=s>\nabc\n<parameter=n>\n1\n</parameter>", R"({"s": "abc", "n": 1})");
  expect_qwen("<parameter=a>\n[1]\n<parameter=n>\n1\n<parameter=s>\nabc",
              R"({"a": [1], "n": 1, "s": "abc"})");
  expect_qwen("<parameter=s>\n<parameter=n>\n1", R"({"s": "", "n": 1})");
  expect_glm("<arg_key>s</arg_key><arg_value>abc<arg_key>n</arg_key><arg_value>1", R"({"s": "abc", "n": 1})");
}

TEST(ReplyParser, ABareValueMayHoldTags) {
  for (const char* text : {"<a>\n<parameter>\n1\n</parameter>\n</a>", "1</parameter>", "</parameter> \n",
                           "a\n</function>\n</function>", "a\n<parameter=s>\nb", "<parameter=other>",
                           "a <parameter=n>", "a\n<parameter=\nb"}) {
    expect_qwen(fmt::format("<parameter=s>\n{}\n</parameter>", text),
                fmt::format(R"({{"s": "{}"}})", escape_json(text)));
  }
  expect_glm("<arg_key>s</arg_key><arg_value></arg_value>.</arg_value>", R"({"s": "</arg_value>."})");
  expect_reply({.calls = &formats.qwen3_coder}, "<tool_call><function=f><parameter=s>a</parameter>\n",
               {.calls = {{0, "f", R"({"s": "a"})"}}});
}

TEST(ReplyParser, AnUnbalancedQuoteSpoilsOnlyItsOwnValue) {
  const std::string json = R"({"a": "[\"a\", \"b]", "s": "x"})";
  expect_qwen("<parameter=a>\n[\"a\", \"b]\n</parameter>\n<parameter=s>\nx\n</parameter>", json);
  expect_glm(
      R"(<arg_key>a</arg_key><arg_value>["a", "b]</arg_value><arg_key>s</arg_key><arg_value>x</arg_value>)",
      json);
  const ToolCallFormat& dsml = formats.deepseek_v4;
  const std::string arguments = dsml.tags.write("a", R"(["a", "b])", false) + dsml.tags.write("s", "x", true);
  expect_arguments(dsml, write_calls(dsml, std::vector<Call>{{"f", arguments}}), json);
}

TEST(ReplyParser, AMentionOfTheMarkupIsNoCall) {
  for (const auto& [format, text] :
       {std::pair{&formats.qwen3_coder, "Use `<function=NAME>` tags to call. More."},
        {&formats.qwen3_coder, "I should write <function=f> with the path."},
        {&formats.qwen3_coder, "Write <tool_call><function=f> first."},
        {&formats.qwen3_coder, "Write <function=f>"},
        {&formats.qwen3_coder, "As in <function=NAME></function>"},
        {&formats.glm, "The tag <tool_call>,\nis used."},
        {&formats.glm, "Write <tool_call>f\nand <b>more</b>."}}) {
    expect_content({.calls = format, .tools = tool_f(kAnyType)}, text);
    expect_reply({.reasoning = Reasoning::open, .calls = format, .tools = tool_f(kAnyType)}, text,
                 {.reasoning = text});
  }
}

TEST(ReplyParser, ReadsNearMisses) {
  const std::string json = R"({"n": 1})";
  for (const char* name : {"f ", " f", "\nf\n"}) {
    expect_arguments(
        formats.glm,
        fmt::format("<tool_call>{}<arg_key>n</arg_key><arg_value>1</arg_value></tool_call>", name), json);
  }
  expect_arguments(formats.qwen3_coder,
                   "<tool_call>\n{\"name\":\"f\",\"arguments\":{\"n\": 1}}\n</tool_call>", json);
  for (const char* id : {"functions.f:0\n", "\nfunctions.f:0 \n"}) {
    expect_reply({.calls = &formats.kimi_k2},
                 fmt::format("<|tool_call_begin|>{}<|tool_call_argument_begin|>{}", id, json),
                 {.calls = {{0, "f", json}}});
  }
}

// Each would take minutes if its lookahead were read again for every byte or argument.
TEST(ReplyParser, LookingAheadIsLinear) {
  for (const auto& [start, unit] : {std::pair{"<arg_key>a</arg_key><arg_value></arg_value>", " "},
                                    {"", "\n"},
                                    {"<arg_key>a</arg_key><arg_value>[\"", "x"},
                                    {"", "<arg_key>a</arg_key><arg_value>[\\\""}}) {
    std::string text = fmt::format("<tool_call>f{}", start);
    while (text.size() < 1'000'000) text += unit;
    const ReplyFormat reply_format{.calls = &formats.glm, .tools = tool_f(kArray)};
    EXPECT_TRUE(parse(reply_format, bytes_of(text)) == parse(reply_format, {text}));
  }
}

}  // namespace
}  // namespace cleave::reply

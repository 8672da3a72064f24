#include "text/reply/call_format.hpp"

#include <fmt/core.h>

#include "base/strings.hpp"

namespace cleave::reply {
namespace {

constexpr std::string_view kIdPrefix = "functions.";

ToolCallFormat hermes() {
  return {.kind = ToolCallFormat::Kind::json,
          .before_name = "<tool_call>\n{\"name\": \"",
          .after_name = R"(", "arguments": )",
          .end = "}\n</tool_call>",
          .between = "\n",
          .openers = {"<tool_call>"},
          .closer = "</tool_call>",
          .tokens = {"<tool_call>", "</tool_call>"}};
}

// Granite 3.1 is told to write its token, but often spells a tag instead.
ToolCallFormat granite() {
  return {.kind = ToolCallFormat::Kind::json,
          .open = "<|tool_call|>[",
          .before_name = R"({"name": ")",
          .after_name = R"(", "arguments": )",
          .end = "}",
          .between = ", ",
          .close = "]",
          .openers = {"<|tool_call|>", "<tool_call>"},
          .closer = "</tool_call>",
          .tokens = {"<|tool_call|>"},
          .has_styles = true};
}

// Llama 3.1 sometimes puts <|python_tag|> before the object.
ToolCallFormat llama3() {
  return {.kind = ToolCallFormat::Kind::json,
          .before_name = R"({"name": ")",
          .after_name = R"(", "parameters": )",
          .end = "}",
          .between = "; ",
          .openers = {"{", "<|python_tag|>"},
          .closer = "<|eom_id|>",
          .tokens = {"<|python_tag|>"},
          .is_whole_reply = true};
}

ToolCallFormat separated_by(std::string_view open, const CallMarkers& markers, std::string_view close) {
  return {.kind = ToolCallFormat::Kind::separated,
          .open = open,
          .before_name = markers.begin,
          .after_name = markers.separator,
          .end = markers.end,
          .close = close,
          .openers = {open, markers.begin},
          .closer = close,
          .tokens = {open, markers.begin, markers.separator, markers.end, close},
          .markers = markers};
}

ToolCallFormat deepseek_v31() {
  return separated_by("<｜tool▁calls▁begin｜>",
                      {"<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"},
                      "<｜tool▁calls▁end｜>");
}

ToolCallFormat deepseek_v3() {
  ToolCallFormat format = deepseek_v31();
  format.before_name = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>";
  format.after_name = "\n```json\n";
  format.end = "\n```<｜tool▁call▁end｜>";
  format.between = "\n";
  return format;
}

ToolCallFormat kimi_k2() {
  ToolCallFormat format =
      separated_by("<|tool_calls_section_begin|>",
                   {"<|tool_call_begin|>", "<|tool_call_argument_begin|>", "<|tool_call_end|>"},
                   "<|tool_calls_section_end|>");
  format.before_name = "<|tool_call_begin|>functions.";
  format.numbers_calls = true;
  return format;
}

/// The block's tags, each with the line break on its inner side.
ToolCallFormat dsml_within(std::string_view open, std::string_view close) {
  constexpr std::string_view kInvoke = "<｜DSML｜invoke name=\"";
  return {.kind = ToolCallFormat::Kind::tagged,
          .lead = "\n\n",
          .open = open,
          .before_name = kInvoke,
          .after_name = "\">\n",
          .end = "\n</｜DSML｜invoke>",
          .between = "\n",
          .close = close,
          .openers = {open.substr(0, open.size() - 1), kInvoke},
          .closer = close.substr(1),
          .tokens = {"｜DSML｜"},
          .tags = {.open = "<｜DSML｜parameter name=\"",
                   .before_text = "\" string=\"true\">",
                   .before_json = "\" string=\"false\">",
                   .close = "</｜DSML｜parameter>",
                   .separator = "\n",
                   .value_start = ">",
                   .value_ends = {{"</｜DSML｜parameter>"}}}};
}

// Each call has a block of its own. Qwen3-Coder often leaves out the <tool_call> that opens it.
ToolCallFormat qwen3_coder(bool has_python_literals) {
  const std::vector<std::string_view> after_call = {"</tool_call>", "<tool_call>", "<function="};
  std::vector<std::string_view> after_argument = after_call;
  after_argument.insert(after_argument.end(), {"<parameter=", "</function>"});
  return {.kind = ToolCallFormat::Kind::tagged,
          .open = "<tool_call>\n",
          .before_name = "<function=",
          .after_name = ">\n",
          .end = "</function>",
          .between = "\n</tool_call>\n<tool_call>\n",
          .close = "\n</tool_call>",
          .openers = {"<tool_call>", "<function="},
          .closer = "</tool_call>",
          .tokens = {"<tool_call>", "</tool_call>"},
          .tags = {.open = "<parameter=",
                   .before_text = ">\n",
                   .before_json = ">\n",
                   .close = "\n</parameter>\n",
                   .value_ends = {{"\n</parameter>", after_argument},
                                  {"</parameter>", after_argument},
                                  {"\n</function>", after_call},
                                  {.marker = "\n<parameter=", .needs_new_key = true}},
                   .has_python_literals = has_python_literals}};
}

ToolCallFormat glm() {
  return {.kind = ToolCallFormat::Kind::tagged,
          .before_name = "<tool_call>",
          .end = "</tool_call>",
          .openers = {"<tool_call>"},
          .closer = "</tool_call>",
          .tokens = {"<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"},
          .tags = {.open = "<arg_key>",
                   .before_text = "</arg_key><arg_value>",
                   .before_json = "</arg_key><arg_value>",
                   .close = "</arg_value>",
                   .value_start = "<arg_value>",
                   .value_ends = {{"</arg_value>", {"<arg_key>", "</tool_call>", "<tool_call>"}},
                                  {"<arg_key>"},
                                  {"</tool_call>"}}}};
}

}  // namespace

std::string ArgumentTags::write(std::string_view key, std::string_view value, bool is_text) const {
  return fmt::format("{}{}{}{}{}", open, key, is_text ? before_text : before_json, value, close);
}

const ToolCallFormats& call_formats() {
  static const ToolCallFormats formats{
      .hermes = hermes(),
      .granite = granite(),
      .llama3 = llama3(),
      .deepseek_v3 = deepseek_v3(),
      .deepseek_v31 = deepseek_v31(),
      .kimi_k2 = kimi_k2(),
      .deepseek_v32 = dsml_within("<｜DSML｜function_calls>\n", "\n</｜DSML｜function_calls>"),
      .deepseek_v4 = dsml_within("<｜DSML｜tool_calls>\n", "\n</｜DSML｜tool_calls>"),
      .qwen3_coder = qwen3_coder(/*has_python_literals=*/false),
      .qwen3_coder_python = qwen3_coder(/*has_python_literals=*/true),
      .glm = glm()};
  return formats;
}

std::string numbered_call_id(std::string_view name, int number) {
  return fmt::format("{}{}:{}", kIdPrefix, name, number);
}

std::string_view name_in_call_id(std::string_view id) {
  id = trimmed(id);
  if (id.starts_with(kIdPrefix)) id.remove_prefix(kIdPrefix.size());
  const std::size_t colon = id.find_last_not_of("0123456789");
  return colon != std::string_view::npos && id[colon] == ':' ? id.substr(0, colon) : id;
}

CallStyle CallStyle::of_id(std::string_view id) {
  for (const CallStyle style : {CallStyle{true, false}, CallStyle{false, true}, CallStyle{true, true}}) {
    if (id.ends_with(style.id_suffix())) return style;
  }
  return {};
}

std::string CallStyle::id_suffix() const {
  const int number = (has_second_opener ? 1 : 0) + (has_arguments_first ? 2 : 0);
  return number == 0 ? "" : fmt::format("_style{}", number);
}

std::string write_calls(const ToolCallFormat& format, std::span<const Call> calls) {
  std::string text(format.open);
  if (!calls.empty() && calls.front().style.has_second_opener)
    text.replace(0, format.openers[0].size(), format.openers[1]);
  for (const Call& call : calls) {
    if (&call != &calls.front()) text += format.between;
    if (call.style.has_arguments_first) {
      text += fmt::format(R"({{"arguments": {}, "name": "{}"}})", call.arguments, call.name);
      continue;
    }
    text.append(format.before_name).append(call.name);
    if (format.numbers_calls) text += fmt::format(":{}", &call - calls.data());
    text.append(format.after_name).append(call.arguments).append(format.end);
  }
  return text.append(format.close);
}

}  // namespace cleave::reply

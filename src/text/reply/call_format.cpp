#include "text/reply/call_format.hpp"

namespace cleave::reply {
namespace {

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
          .tokens = {"<|tool_call|>"}};
}

ToolCallFormat deepseek_v31() {
  constexpr std::string_view kOpen = "<｜tool▁calls▁begin｜>";
  constexpr std::string_view kClose = "<｜tool▁calls▁end｜>";
  return {.kind = ToolCallFormat::Kind::separated,
          .open = kOpen,
          .before_name = dsv3::kBeginCall,
          .after_name = dsv3::kSeparator,
          .end = dsv3::kEndCall,
          .close = kClose,
          .openers = {kOpen, dsv3::kBeginCall},
          .closer = kClose,
          .tokens = {kOpen, dsv3::kBeginCall, dsv3::kSeparator, dsv3::kEndCall, kClose}};
}

ToolCallFormat deepseek_v3() {
  ToolCallFormat format = deepseek_v31();
  format.before_name = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>";
  format.after_name = "\n```json\n";
  format.end = "\n```<｜tool▁call▁end｜>";
  format.between = "\n";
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
          .tokens = {"｜DSML｜"}};
}

}  // namespace

const ToolCallFormats& call_formats() {
  static const ToolCallFormats formats{
      .hermes = hermes(),
      .granite = granite(),
      .deepseek_v3 = deepseek_v3(),
      .deepseek_v31 = deepseek_v31(),
      .deepseek_v32 = dsml_within("<｜DSML｜function_calls>\n", "\n</｜DSML｜function_calls>"),
      .deepseek_v4 = dsml_within("<｜DSML｜tool_calls>\n", "\n</｜DSML｜tool_calls>")};
  return formats;
}

std::string write_calls(const ToolCallFormat& format, std::span<const Call> calls) {
  std::string text(format.open);
  for (const Call& call : calls) {
    if (&call != &calls.front()) text += format.between;
    text.append(format.before_name).append(call.name).append(format.after_name);
    text.append(call.arguments).append(format.end);
  }
  return text.append(format.close);
}

}  // namespace cleave::reply

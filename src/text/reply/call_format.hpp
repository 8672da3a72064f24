#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cleave::reply {

constexpr std::string_view kThink = "<think>";
constexpr std::string_view kEndThink = "</think>";

/// How a model family writes tool calls. A block is `lead` `open` CALL {`between` CALL} `close`, where
/// CALL is `before_name` NAME `after_name` ARGUMENTS `end`.
struct ToolCallFormat {
  enum class Kind {
    json,       // a call is a JSON object with a name and arguments
    separated,  // special tokens separate the name from a JSON object of arguments
    tagged,     // each argument is an element, as in XML
  };

  Kind kind;
  std::string_view lead;
  std::string_view open;
  std::string_view before_name;
  std::string_view after_name;
  std::string_view end;
  std::string_view between;
  std::string_view close;

  /// The markers that start a block: first the format's own, then variants that models generate instead.
  std::vector<std::string_view> openers;
  std::string_view closer;
  /// The markers that may be special tokens, which `skip_special_tokens` would hide from the parser.
  std::vector<std::string_view> tokens;

  /// Whether the opener is the start of a call itself, in a block that lacks its opening tag.
  bool starts_call(std::string_view opener) const { return before_name.starts_with(opener) && !open.empty(); }
};

/// The element of one argument in a tagged format.
namespace dsml {
constexpr std::string_view kOpen = "<｜DSML｜parameter name=\"";
constexpr std::string_view kBeforeText = "\" string=\"true\">";
constexpr std::string_view kBeforeJson = "\" string=\"false\">";
constexpr std::string_view kClose = "</｜DSML｜parameter>";
}  // namespace dsml

/// The markers of the separated formats.
namespace dsv3 {
constexpr std::string_view kBeginCall = "<｜tool▁call▁begin｜>";
constexpr std::string_view kSeparator = "<｜tool▁sep｜>";
constexpr std::string_view kEndCall = "<｜tool▁call▁end｜>";
}  // namespace dsv3

struct ToolCallFormats {
  ToolCallFormat hermes;  // Qwen's too
  ToolCallFormat granite;
  ToolCallFormat deepseek_v3;  // R1's too
  ToolCallFormat deepseek_v31;
  ToolCallFormat deepseek_v32;
  ToolCallFormat deepseek_v4;
};

const ToolCallFormats& call_formats();

struct Call {
  std::string name;
  std::string arguments;  // as the format writes them
};

/// Renders a block of tool calls, without its `lead`.
std::string write_calls(const ToolCallFormat& format, std::span<const Call> calls);

}  // namespace cleave::reply

#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cleave::reply {

constexpr std::string_view kThink = "<think>";
constexpr std::string_view kEndThink = "</think>";

/// How a family of models writes its tool calls:
/// `lead` `open` CALL {`between` CALL} `close`, where CALL is `before_name` NAME `after_name` ARGUMENTS
/// `end`.
struct CallFormat {
  enum class Kind {
    json,       // a call is a JSON object with a name and arguments
    separated,  // tokens set a name apart from a JSON object of arguments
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

  /// What begins a block of calls: the text that the format writes, then any that models write in its place.
  std::vector<std::string_view> openers;
  std::string_view closer;
  /// The markers that a tokenizer may count as special, and so hide from the parser.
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

struct CallFormats {
  CallFormat hermes;  // Qwen's too
  CallFormat granite;
  CallFormat deepseek_v3;  // R1's too
  CallFormat deepseek_v31;
  CallFormat deepseek_v32;
  CallFormat deepseek_v4;
};

const CallFormats& call_formats();

struct Call {
  std::string name;
  std::string arguments;  // as the format writes them
};

/// The block, without its lead.
std::string write_calls(const CallFormat& format, std::span<const Call> calls);

}  // namespace cleave::reply

#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cleave::reply {

constexpr std::string_view kThink = "<think>";
constexpr std::string_view kEndThink = "</think>";

/// A marker that ends an argument's value. It may be part of the value too, so what follows it decides.
struct ValueEnd {
  std::string_view marker;
  /// If there are any, one of them or the reply's end must come next, after any white space.
  std::vector<std::string_view> followers;
  /// It must be followed by a key that the tool declares, and that the call has not yet given.
  bool needs_new_key = false;
};

/// An XML-like encoding of an object, with one element for each property. A string is `open` KEY
/// `before_text` TEXT `close`, unescaped. Any other value is `open` KEY `before_json` JSON `close`.
struct ArgumentTags {
  std::string_view open;
  std::string_view before_text;
  std::string_view before_json;
  std::string_view close;
  std::string_view separator;  // between two elements
  /// A key ends at the first character of `before_text`. The parser skips from there to the end of this.
  std::string_view value_start;
  /// The closing tag, and what comes next if a model leaves that out.
  std::vector<ValueEnd> value_ends;
  /// The template prints a value that is true, false or null as Python does.
  bool has_python_literals = false;

  /// Whether strings and other values look alike, so that only the tool's schema tells them apart.
  bool has_bare_values() const { return before_text == before_json; }
  std::string write(std::string_view key, std::string_view value, bool is_text) const;
};

/// The special tokens around a call and within it.
struct CallMarkers {
  std::string_view begin;
  std::string_view separator;
  std::string_view end;
};

/// How a model family writes tool calls. A block is `lead` `open` CALL {`between` CALL} `close`, where
/// CALL is `before_name` NAME `after_name` ARGUMENTS `end`.
struct ToolCallFormat {
  enum class Kind {
    json,       // a call is a JSON object with a name and arguments
    separated,  // `markers` separate the name from a JSON object of arguments
    tagged,     // each argument is an element in `tags`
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

  CallMarkers markers;
  ArgumentTags tags;
  /// NAME is followed by a colon and the call's number in the conversation. See `numbered_call_id`.
  bool numbers_calls = false;
  /// No marker sets a call apart from a JSON answer. So it must be the whole reply, and name a known tool.
  bool is_whole_reply = false;
  /// No template has taught the model one CallStyle.
  bool has_styles = false;

  /// Whether the opener is the start of a call itself, in a block that has no opening tag.
  bool starts_call(std::string_view opener) const {
    return before_name.starts_with(opener) && (kind != Kind::json || is_whole_reply);
  }
  bool has_bare_values() const { return kind == Kind::tagged && tags.has_bare_values(); }
};

struct ToolCallFormats {
  ToolCallFormat hermes;  // Qwen3's too
  ToolCallFormat granite;
  ToolCallFormat llama3;
  ToolCallFormat deepseek_v3;  // R1's too
  ToolCallFormat deepseek_v31;
  ToolCallFormat kimi_k2;
  ToolCallFormat deepseek_v32;
  ToolCallFormat deepseek_v4;
  ToolCallFormat qwen3_coder;         // Qwen3.5's and its successors' too
  ToolCallFormat qwen3_coder_python;  // the same with Python's literals; not in `all`
  ToolCallFormat glm;

  std::vector<const ToolCallFormat*> all() const {
    return {&hermes,  &granite,      &llama3,      &deepseek_v3, &deepseek_v31,
            &kimi_k2, &deepseek_v32, &deepseek_v4, &qwen3_coder, &glm};
  }
};

const ToolCallFormats& call_formats();

/// What Kimi writes in a name's place, and then takes for the call's id: `functions.NAME:NUMBER`.
std::string numbered_call_id(std::string_view name, int number);
/// The name in such an id. Either of the other parts may be missing.
std::string_view name_in_call_id(std::string_view id);

/// How a JSON call differs from its format. The call's id carries this to the next request, so that the
/// prompt repeats what the model wrote, and hits the prefix cache.
struct CallStyle {
  bool has_second_opener = false;
  bool has_arguments_first = false;

  static CallStyle of_id(std::string_view id);
  /// Empty for the format's own style.
  std::string id_suffix() const;
};

struct Call {
  std::string name;
  std::string arguments;  // as the format writes them
  CallStyle style;
};

/// Renders a block of tool calls, without its `lead`.
std::string write_calls(const ToolCallFormat& format, std::span<const Call> calls);

}  // namespace cleave::reply

#include "text/reply/tool_parsers.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/json.hpp"

namespace cleave::reply {
namespace {

using Step = ToolParser::Step;

constexpr std::size_t kMaxNameBytes = 1024;

/// Nothing unless `json` is one JSON string.
std::optional<std::string> unquote_json(std::string_view json) {
  if (!json.starts_with('"')) return std::nullopt;
  const auto value = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

bool is_json(std::string_view text) {
  // The library skips a byte order mark, and stops at a NUL.
  return !text.starts_with("\uFEFF") && text.find('\0') == std::string_view::npos && Json::accept(text);
}

/// Takes a name and the `end` that follows it on the same line.
Step take_name(Scanner& scanner, std::string_view end, std::string& name) {
  const std::string_view window = scanner.rest().substr(0, kMaxNameBytes);
  const std::size_t size = window.find(end);
  if (window.find('\n') < size) return Step::malformed;
  if (size == std::string_view::npos)
    return window.size() < kMaxNameBytes ? Step::needs_input : Step::malformed;
  name = scanner.take(size);
  scanner.accept(end);
  return Step::advanced;
}

/// Skips the white space between calls, then consumes the start of a call or the end of the block.
Step find_call(Scanner& scanner, std::string_view start, std::string_view closer) {
  scanner.take_any_of(kWhiteSpace);
  if (scanner.accept(start)) return Step::advanced;
  if (scanner.accept(closer)) return Step::closed;
  return scanner.is_partial(start) || scanner.is_partial(closer) ? Step::needs_input : Step::malformed;
}

/// A parser whose state is the member function that takes the next step.
template <typename Parser>
class StateMachine : public ToolParser {
 public:
  Step step(ParseContext& context) final { return (static_cast<Parser*>(this)->*state_)(context); }

 private:
  friend Parser;
  using State = Step (Parser::*)(ParseContext&);

  explicit StateMachine(State first) : state_(first) {}

  /// Changes the state only if the step has advanced.
  Step then(Step outcome, State state) {
    if (outcome == Step::advanced) state_ = state;
    return outcome;
  }
  Step go_to(State state) { return then(Step::advanced, state); }

  State state_;
};

/// Hermes and Granite: JSON objects with a name and arguments in either order, alone or in a list.
class JsonToolParser final : public StateMachine<JsonToolParser> {
 public:
  explicit JsonToolParser(const ToolCallFormat& format)
      : StateMachine(&JsonToolParser::between_calls), format_(format) {}

 private:
  Step between_calls(ParseContext& context) {
    context.scanner.take_any_of(has_called_ ? " \t\r\n,]}" : " \t\r\n[");
    const Step found = find_call(context.scanner, "{", format_.closer);
    if (found == Step::advanced) return go_to(&JsonToolParser::between_members);
    return found == Step::malformed && has_called_ ? Step::closed : found;  // the closer is optional
  }

  Step between_members(ParseContext& context) {
    context.scanner.take_any_of(" \t\r\n,");
    if (context.scanner.rest().empty()) return Step::needs_input;
    if (context.scanner.rest().starts_with('"')) return begin(&JsonToolParser::in_key);
    if (!context.is_in_call()) return Step::malformed;
    context.close_call();
    has_called_ = true;
    has_arguments_ = false;
    return go_to(&JsonToolParser::between_calls);
  }

  Step in_key(ParseContext& context) {
    text_ += value_.take_from(context.scanner);
    if (!value_.has_ended()) return Step::needs_input;
    key_ = unquote_json(text_).value_or("");
    return go_to(&JsonToolParser::before_value);
  }

  Step before_value(ParseContext& context) {
    context.scanner.take_any_of(" \t\r\n:");
    if (context.scanner.rest().empty()) return Step::needs_input;
    const bool can_stream =
        context.is_in_call() && is_at_arguments() && context.scanner.rest().starts_with('{');
    return begin(can_stream ? &JsonToolParser::in_arguments : &JsonToolParser::in_value);
  }

  Step in_arguments(ParseContext& context) {
    has_arguments_ = true;
    context.add_arguments(value_.take_from(context.scanner));
    return value_.has_ended() ? go_to(&JsonToolParser::between_members) : Step::needs_input;
  }

  Step in_value(ParseContext& context) {
    text_ += value_.take_from(context.scanner);
    if (!value_.has_ended()) return Step::needs_input;
    if (key_ == "name" && !context.is_in_call()) {
      std::string name = unquote_json(text_).value_or("");
      if (name.empty()) return Step::malformed;
      context.open_call(std::move(name));
    } else if (is_at_arguments() && !text_.starts_with("null")) {
      has_arguments_ = true;
      early_arguments_ = unquote_json(text_).value_or(text_);  // some models encode them twice
    }
    if (context.is_in_call()) context.add_arguments(std::exchange(early_arguments_, {}));
    return go_to(&JsonToolParser::between_members);
  }

  Step begin(State state) {
    value_ = {};
    text_.clear();
    return go_to(state);
  }

  bool is_at_arguments() const { return !has_arguments_ && (key_ == "arguments" || key_ == "parameters"); }

  const ToolCallFormat& format_;
  JsonValueScanner value_;
  std::string text_;
  std::string key_;
  std::string early_arguments_;
  bool has_arguments_ = false;
  bool has_called_ = false;
};

/// DeepSeek-V3.1 has the name before the separator. V3 has "function" there, and a code fence after it.
class SeparatedToolParser final : public StateMachine<SeparatedToolParser> {
 public:
  explicit SeparatedToolParser(const ToolCallFormat& format)
      : StateMachine(&SeparatedToolParser::between_calls), format_(format) {}

 private:
  Step between_calls(ParseContext& context) {
    return then(find_call(context.scanner, dsv3::kBeginCall, format_.closer), &SeparatedToolParser::in_head);
  }

  Step in_head(ParseContext& context) {
    return then(take_name(context.scanner, dsv3::kSeparator, name_), &SeparatedToolParser::after_separator);
  }

  Step after_separator(ParseContext& context) {
    Scanner& scanner = context.scanner;
    if (scanner.rest().empty()) return Step::needs_input;
    if (name_ == "function" && !scanner.rest().starts_with('{')) {
      if (const Step outcome = take_name(scanner, "\n", name_); outcome != Step::advanced) return outcome;
    }
    if (name_.empty()) return Step::malformed;
    context.open_call(name_);
    return go_to(&SeparatedToolParser::before_arguments);
  }

  Step before_arguments(ParseContext& context) {
    constexpr std::string_view kFence = "```json";
    Scanner& scanner = context.scanner;
    scanner.take_any_of(kWhiteSpace);
    if (scanner.is_partial(kFence)) return Step::needs_input;
    if (scanner.accept(kFence) || scanner.accept("```")) return Step::advanced;
    arguments_ = {};
    return go_to(&SeparatedToolParser::in_arguments);
  }

  Step in_arguments(ParseContext& context) {
    context.add_arguments(arguments_.take_from(context.scanner));
    return then(arguments_.has_ended() ? Step::advanced : Step::needs_input,
                &SeparatedToolParser::after_arguments);
  }

  Step after_arguments(ParseContext& context) {
    const std::array ends = {dsv3::kEndCall, dsv3::kBeginCall, format_.closer};
    context.scanner.take_before(ends);
    const auto is_next = [&](std::string_view end) { return context.scanner.rest().starts_with(end); };
    if (std::ranges::none_of(ends, is_next)) return Step::needs_input;
    context.scanner.accept(dsv3::kEndCall);
    context.close_call();
    return go_to(&SeparatedToolParser::between_calls);
  }

  const ToolCallFormat& format_;
  std::string name_;
  JsonValueScanner arguments_;
};

/// DeepSeek-V3.2's and V4's DSML, whose parameter elements become the members of a JSON object.
class TaggedToolParser final : public StateMachine<TaggedToolParser> {
 public:
  explicit TaggedToolParser(const ToolCallFormat& format)
      : StateMachine(&TaggedToolParser::between_calls), format_(format), end_(format.end.substr(1)) {}

  // A truncated value must not look complete, so its JSON is left unclosed.
  void end_call(ParseContext& context) override {
    const bool is_whole = state_ == &TaggedToolParser::between_arguments;
    if (is_whole && has_members_) context.add_arguments("}");
    has_members_ = false;
    context.close_call();
  }

 private:
  Step between_calls(ParseContext& context) {
    return then(find_call(context.scanner, format_.before_name, format_.closer), &TaggedToolParser::in_name);
  }

  Step in_name(ParseContext& context) {
    std::string name;
    const Step outcome = take_name(context.scanner, "\"", name);
    if (outcome != Step::advanced) return outcome;
    if (name.empty()) return Step::malformed;
    context.open_call(std::move(name));
    return then(outcome, &TaggedToolParser::between_arguments);
  }

  Step between_arguments(ParseContext& context) {
    Scanner& scanner = context.scanner;
    const std::array markers = {dsml::kOpen, end_, format_.before_name, format_.closer};
    scanner.take_before(markers);
    if (scanner.accept(dsml::kOpen)) return go_to(&TaggedToolParser::in_key);
    const auto is_next = [&](std::string_view marker) { return scanner.rest().starts_with(marker); };
    if (std::ranges::none_of(markers, is_next)) return Step::needs_input;
    scanner.accept(end_);
    end_call(context);
    return go_to(&TaggedToolParser::between_calls);
  }

  Step in_key(ParseContext& context) {
    const Step outcome = take_name(context.scanner, "\"", key_);
    if (outcome == Step::malformed) return go_to(&TaggedToolParser::between_arguments);
    return then(outcome, &TaggedToolParser::in_attributes);
  }

  Step in_attributes(ParseContext& context) {
    std::string attributes;
    const Step outcome = take_name(context.scanner, ">", attributes);
    if (outcome == Step::needs_input) return outcome;
    const bool is_text = attributes.find("true") != std::string::npos;
    context.add_arguments(fmt::format("{}\"{}\": {}", std::exchange(has_members_, true) ? ", " : "{",
                                      escape_json(key_), is_text ? "\"" : ""));
    return go_to(is_text ? &TaggedToolParser::in_text : &TaggedToolParser::before_json);
  }

  Step in_text(ParseContext& context) {
    context.add_arguments(escape_json(context.scanner.take_before(dsml::kClose)));
    if (!context.scanner.accept(dsml::kClose)) return Step::needs_input;
    context.add_arguments("\"");
    return go_to(&TaggedToolParser::between_arguments);
  }

  Step before_json(ParseContext& context) {
    const std::string_view rest = context.scanner.rest();
    if (rest.empty()) return Step::needs_input;
    json_.clear();
    value_ = {};
    const bool may_quote_markup = rest[0] == '{' || rest[0] == '[' || rest[0] == '"';
    return go_to(may_quote_markup ? &TaggedToolParser::in_json : &TaggedToolParser::ending_json);
  }

  Step in_json(ParseContext& context) {
    json_ += value_.take_from(context.scanner);
    return then(value_.has_ended() ? Step::advanced : Step::needs_input, &TaggedToolParser::ending_json);
  }

  // The value is buffered until its end, since invalid JSON must be emitted as a string.
  Step ending_json(ParseContext& context) {
    json_ += context.scanner.take_before(dsml::kClose);
    if (!context.scanner.accept(dsml::kClose)) return Step::needs_input;
    context.add_arguments(is_json(json_) ? json_ : fmt::format("\"{}\"", escape_json(json_)));
    return go_to(&TaggedToolParser::between_arguments);
  }

  const ToolCallFormat& format_;
  std::string_view end_;  // of a call, without its line break
  std::string key_;
  std::string json_;
  JsonValueScanner value_;
  bool has_members_ = false;
};

}  // namespace

void ParseContext::open_call(std::string name) {
  scanner.unmark();
  has_arguments_ = false;
  delta.add({.index = opened_++, .name = std::move(name)});
}

void ParseContext::add_arguments(std::string_view text) {
  if (text.empty()) return;
  has_arguments_ = true;
  delta.add({.index = closed_, .arguments = std::string(text)});
}

void ParseContext::close_call() {
  if (!has_arguments_) add_arguments("{}");
  ++closed_;
  scanner.mark();
}

std::unique_ptr<ToolParser> make_tool_parser(const ToolCallFormat& format) {
  if (format.kind == ToolCallFormat::Kind::json) return std::make_unique<JsonToolParser>(format);
  if (format.kind == ToolCallFormat::Kind::separated) return std::make_unique<SeparatedToolParser>(format);
  return std::make_unique<TaggedToolParser>(format);
}

}  // namespace cleave::reply

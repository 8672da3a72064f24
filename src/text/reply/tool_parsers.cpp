#include "text/reply/tool_parsers.hpp"

#include <array>
#include <optional>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "text/reply/state_machine.hpp"

namespace cleave::reply {
namespace {

/// Nothing unless `json` is one JSON string.
std::optional<std::string> unquote_json(std::string_view json) {
  if (!json.starts_with('"')) return std::nullopt;
  const auto value = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

/// Hermes, Granite and Llama 3: JSON objects with a name and arguments in either order, alone or in a list.
class JsonToolParser final : public StateMachine<JsonToolParser> {
 public:
  JsonToolParser(const ToolCallFormat& format, std::string_view opener)
      : StateMachine(&JsonToolParser::between_calls),
        format_(format),
        has_second_opener_(opener != format.openers.front()) {}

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
    // An answer in JSON should stream as content from its first member on.
    const bool is_of_call = key_ == "name" || key_ == "type" || is_at_arguments();
    if (format_.is_whole_reply && !context.is_in_call() && !is_of_call) return Step::malformed;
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
      if (name.empty() || (format_.is_whole_reply && !context.find_tool(name))) return Step::malformed;
      context.open_call(std::move(name),
                        format_.has_styles ? CallStyle{has_second_opener_, has_arguments_} : CallStyle());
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
  bool has_second_opener_;
  JsonValueScanner value_;
  std::string text_;
  std::string key_;
  std::string early_arguments_;
  bool has_arguments_ = false;
  bool has_called_ = false;
};

/// DeepSeek-V3.1 has the name before the separator, and Kimi an id that holds it. V3 has "function" there,
/// and a code fence after it.
class SeparatedToolParser final : public StateMachine<SeparatedToolParser> {
 public:
  explicit SeparatedToolParser(const ToolCallFormat& format)
      : StateMachine(&SeparatedToolParser::between_calls), format_(format) {}

 private:
  Step between_calls(ParseContext& context) {
    return then(find_call(context.scanner, format_.markers.begin, format_.closer),
                &SeparatedToolParser::in_head);
  }

  Step in_head(ParseContext& context) {
    return then(take_undelimited_name(context.scanner, name_), &SeparatedToolParser::before_separator);
  }

  Step before_separator(ParseContext& context) {
    const Step outcome = expect_marker(context.scanner, {&format_.markers.separator, 1});
    context.scanner.accept(format_.markers.separator);
    return then(outcome, &SeparatedToolParser::after_separator);
  }

  Step after_separator(ParseContext& context) {
    Scanner& scanner = context.scanner;
    if (scanner.rest().empty()) return Step::needs_input;
    if (name_ == "function" && !scanner.rest().starts_with('{')) {
      if (const Step outcome = take_name(scanner, "\n", name_); outcome != Step::advanced) return outcome;
    }
    if (format_.numbers_calls) name_ = std::string(name_in_call_id(name_));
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
    const std::array ends = {format_.markers.end, format_.markers.begin, format_.closer};
    context.scanner.take_before(ends);
    if (context.scanner.is_at(ends) != true) return Step::needs_input;
    context.scanner.accept(format_.markers.end);
    context.close_call();
    return go_to(&SeparatedToolParser::between_calls);
  }

  const ToolCallFormat& format_;
  std::string name_;
  JsonValueScanner arguments_;
};

}  // namespace

const ArgumentTypes* ParseContext::find_tool(std::string_view name) const {
  if (!tools) return nullptr;
  const auto entry = tools->find(name);
  return entry == tools->end() ? nullptr : &entry->second;
}

void ParseContext::open_call(std::string name, CallStyle style) {
  scanner.unmark();
  has_arguments_ = false;
  delta.add({.index = opened_++, .name = std::move(name), .id_suffix = style.id_suffix()});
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

std::unique_ptr<ToolParser> make_tool_parser(const ToolCallFormat& format, std::string_view opener) {
  if (format.kind == ToolCallFormat::Kind::json) return std::make_unique<JsonToolParser>(format, opener);
  if (format.kind == ToolCallFormat::Kind::separated) return std::make_unique<SeparatedToolParser>(format);
  return make_tagged_tool_parser(format, opener);
}

}  // namespace cleave::reply

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/core.h>

#include "base/json.hpp"
#include "base/strings.hpp"
#include "text/reply/state_machine.hpp"

namespace cleave::reply {
namespace {

/// GLM's name runs up to the next tag or line. So would prose after a mention of the opening tag.
Step take_undelimited_name(ParseContext& context, std::string& name) {
  const std::string_view window = context.scanner.rest().substr(0, kMaxNameBytes);
  const std::size_t size = window.find_first_of("<\n");
  if (size == std::string_view::npos)
    return window.size() < kMaxNameBytes ? Step::needs_input : Step::malformed;
  name = window.substr(0, size);
  if (!context.find_tool(name) && name.find_first_of(" \"`{") != std::string::npos) return Step::malformed;
  context.scanner.take(size);
  return Step::advanced;
}

/// DSML, and Qwen3-Coder's and GLM's formats, whose elements become the members of a JSON object.
class TaggedToolParser final : public StateMachine<TaggedToolParser> {
 public:
  explicit TaggedToolParser(const ToolCallFormat& format)
      : StateMachine(&TaggedToolParser::between_calls),
        format_(format),
        tags_(format.tags),
        value_ends_{tags_.close.substr(0, tags_.close.rfind('>') + 1), trimmed(tags_.close)} {}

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
    const Step outcome = format_.after_name.empty()
                             ? take_undelimited_name(context, name)
                             : take_name(context.scanner, format_.after_name.substr(0, 1), name);
    if (outcome != Step::advanced) return outcome;
    if (name.empty()) return Step::malformed;
    tool_ = context.find_tool(name);
    context.open_call(std::move(name));
    return go_to(&TaggedToolParser::between_arguments);
  }

  Step between_arguments(ParseContext& context) {
    Scanner& scanner = context.scanner;
    const std::array markers = {tags_.open, trimmed(format_.end), format_.before_name, format_.closer};
    scanner.take_before(markers);
    if (scanner.accept(tags_.open)) return go_to(&TaggedToolParser::in_key);
    const auto is_next = [&](std::string_view marker) { return scanner.rest().starts_with(marker); };
    if (std::ranges::none_of(markers, is_next)) return Step::needs_input;
    scanner.accept(trimmed(format_.end));
    end_call(context);
    return go_to(&TaggedToolParser::between_calls);
  }

  Step in_key(ParseContext& context) {
    const Step outcome = take_name(context.scanner, tags_.before_text.substr(0, 1), key_);
    if (outcome == Step::malformed) return go_to(&TaggedToolParser::between_arguments);
    text_.clear();
    return then(outcome, &TaggedToolParser::in_attributes);
  }

  Step in_attributes(ParseContext& context) {
    text_ += context.scanner.take_before(tags_.value_start);
    if (!context.scanner.accept(tags_.value_start)) return Step::needs_input;
    if (tags_.has_bare_values()) {
      types_ = tool_ != nullptr ? tool_->of(key_) : kAnyType;
    } else {
      types_ = text_.find("true") != std::string::npos ? kString : kAnyType & ~kString;
    }
    text_.clear();
    context.add_arguments(
        fmt::format("{}\"{}\": ", std::exchange(has_members_, true) ? ", " : "{", escape_json(key_)));
    return go_to(tags_.before_text.ends_with('\n') ? &TaggedToolParser::before_value_line
                                                   : &TaggedToolParser::before_value);
  }

  Step before_value_line(ParseContext& context) {
    if (context.scanner.rest().empty()) return Step::needs_input;
    context.scanner.accept("\n");
    return go_to(&TaggedToolParser::before_value);
  }

  Step before_value(ParseContext& context) {
    if (context.scanner.rest().empty()) return Step::needs_input;
    const char first = context.scanner.rest().front();
    if (starts_bare_string(first, types_)) {
      context.add_arguments("\"");
      return go_to(&TaggedToolParser::in_text);
    }
    value_ = {};
    const bool may_quote_markup = (types_ & kString) == 0 && (first == '{' || first == '[' || first == '"');
    return go_to(may_quote_markup ? &TaggedToolParser::in_json : &TaggedToolParser::ending_json);
  }

  Step in_text(ParseContext& context) {
    context.add_arguments(escape_json(context.scanner.take_before(value_ends_)));
    if (!accept_value_end(context.scanner)) return Step::needs_input;
    context.add_arguments("\"");
    return go_to(&TaggedToolParser::between_arguments);
  }

  Step in_json(ParseContext& context) {
    text_ += value_.take_from(context.scanner);
    return then(value_.has_ended() ? Step::advanced : Step::needs_input, &TaggedToolParser::ending_json);
  }

  // The value is buffered until its end, since it may yet turn out to be a string.
  Step ending_json(ParseContext& context) {
    text_ += context.scanner.take_before(value_ends_);
    if (!accept_value_end(context.scanner)) return Step::needs_input;
    context.add_arguments(tags_.has_bare_values() ? read_bare_value(text_, types_) : json_or_string(text_));
    return go_to(&TaggedToolParser::between_arguments);
  }

  bool accept_value_end(Scanner& scanner) const {
    return scanner.accept(value_ends_[0]) || scanner.accept(value_ends_[1]);
  }

  const ToolCallFormat& format_;
  const ArgumentTags& tags_;
  std::array<std::string_view, 2> value_ends_;  // the closing tag with any line break before it, and without
  const ArgumentTypes* tool_ = nullptr;
  std::string key_;
  Types types_ = kAnyType;  // of the value being read
  std::string text_;
  JsonValueScanner value_;
  bool has_members_ = false;
};

}  // namespace

std::unique_ptr<ToolParser> make_tagged_tool_parser(const ToolCallFormat& format) {
  return std::make_unique<TaggedToolParser>(format);
}

}  // namespace cleave::reply

#include <array>
#include <set>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "base/json.hpp"
#include "base/strings.hpp"
#include "text/reply/state_machine.hpp"

namespace cleave::reply {
namespace {

/// DSML, and Qwen3-Coder's and GLM's formats, whose elements become the members of a JSON object.
class TaggedToolParser final : public StateMachine<TaggedToolParser> {
 public:
  TaggedToolParser(const ToolCallFormat& format, std::string_view opener)
      : StateMachine(format.has_bare_values() ? &TaggedToolParser::at_start
                                              : &TaggedToolParser::between_calls),
        format_(format),
        tags_(format.tags),
        has_own_opener_(opener == format.openers.front()) {
    for (const ValueEnd& end : tags_.value_ends) end_markers_.push_back(end.marker);
  }

  // A truncated value must not look complete, so its JSON is left unclosed.
  void end_call(ParseContext& context) override {
    const bool is_whole = state_ == &TaggedToolParser::between_arguments;
    if (is_whole && !keys_.empty()) context.add_arguments("}");
    keys_.clear();
    context.close_call();
  }

 private:
  // Qwen's models sometimes fall back to the JSON calls of their predecessors, which have the same tags.
  Step at_start(ParseContext& context) {
    context.scanner.take_any_of(kWhiteSpace);
    if (context.scanner.rest().empty()) return Step::needs_input;
    if (!context.scanner.rest().starts_with('{')) return go_to(&TaggedToolParser::between_calls);
    json_calls_ = make_tool_parser(call_formats().hermes, format_.openers.front());
    return go_to(&TaggedToolParser::in_json_calls);
  }

  Step in_json_calls(ParseContext& context) { return json_calls_->step(context); }

  Step between_calls(ParseContext& context) {
    return then(find_call(context.scanner, format_.before_name, format_.closer), &TaggedToolParser::in_name);
  }

  Step in_name(ParseContext& context) {
    const bool is_delimited = !format_.after_name.empty();
    const Step outcome = is_delimited ? take_name(context.scanner, format_.after_name.substr(0, 1), name_)
                                      : take_undelimited_name(context.scanner, name_);
    if (outcome != Step::advanced) return outcome;
    if (!context.find_tool(name_) && context.find_tool(trimmed(name_))) name_ = std::string(trimmed(name_));
    tool_ = context.find_tool(name_);
    const bool looks_like_prose = is_delimited ? tags_.has_bare_values() && !has_own_opener_
                                               : name_.find_first_of(" \"`{") != std::string::npos;
    if (name_.empty() || (tool_ == nullptr && looks_like_prose)) return Step::malformed;
    return go_to(&TaggedToolParser::after_name);
  }

  // Prose may mention tags of plain text, so a name alone makes no call of them.
  Step after_name(ParseContext& context) {
    if (tags_.has_bare_values()) {
      const Step outcome =
          expect_marker(context.scanner, std::array{tags_.open, format_.end, format_.closer});
      if (outcome != Step::advanced) return outcome;
    }
    context.open_call(name_);
    return go_to(&TaggedToolParser::between_arguments);
  }

  Step between_arguments(ParseContext& context) {
    Scanner& scanner = context.scanner;
    const std::array markers = {tags_.open, trimmed(format_.end), format_.before_name, format_.closer};
    scanner.take_before(markers);
    if (scanner.accept(tags_.open)) return go_to(&TaggedToolParser::in_key);
    if (scanner.is_at(markers) != true) return Step::needs_input;
    scanner.accept(trimmed(format_.end));
    end_call(context);
    return go_to(&TaggedToolParser::between_calls);
  }

  Step in_key(ParseContext& context) {
    const Step outcome = take_key(context.scanner);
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
    context.add_arguments(fmt::format("{}\"{}\": ", keys_.empty() ? "{" : ", ", escape_json(key_)));
    keys_.insert(key_);
    return go_to(&TaggedToolParser::before_value);
  }

  // The line break before a value stays in the scanner, since it may start the marker that ends an empty one.
  Step before_value(ParseContext& context) {
    const std::string_view rest = context.scanner.rest();
    bytes_to_drop_ = tags_.before_text.ends_with('\n') && rest.starts_with('\n') ? 1 : 0;
    if (rest.size() == bytes_to_drop_) return Step::needs_input;
    const char first = rest[bytes_to_drop_];
    is_string_ = starts_bare_string(first, types_);
    if (is_string_) context.add_arguments("\"");
    if (is_string_ || (first != '{' && first != '[' && first != '"'))
      return go_to(&TaggedToolParser::in_text);
    json_ = JsonValueScanner(/*is_strict=*/true);
    context.scanner.mark();
    return go_to(&TaggedToolParser::in_json);
  }

  // Markers in the strings of valid JSON end nothing. Anything else is read again as text. That is linear: an
  // attempt passes a tag only within a string, and of two that overlap, only one is within a string.
  Step in_json(ParseContext& context) {
    Scanner& scanner = context.scanner;
    json_.take_from(scanner);
    if (!json_.has_ended() && !scanner.is_closed()) return Step::needs_input;
    const std::string_view taken = scanner.rewind();
    if (is_json(taken)) add_text(context, scanner.take(taken.size()));
    return go_to(&TaggedToolParser::in_text);
  }

  Step in_text(ParseContext& context) {
    Scanner& scanner = context.scanner;
    add_text(context, scanner.take_before(end_markers_));
    scanner.mark();
    for (const ValueEnd& end : tags_.value_ends) {
      end_ = &end;
      if (scanner.accept(end.marker)) return go_to(&TaggedToolParser::after_end_marker);
    }
    return Step::needs_input;
  }

  // The marker is put back in either case, since it may be the next tag.
  Step after_end_marker(ParseContext& context) {
    Scanner& scanner = context.scanner;
    const Step outcome = confirm_end(scanner);
    if (outcome == Step::needs_input && !scanner.is_closed()) return outcome;
    scanner.rewind();
    if (outcome == Step::malformed) {
      add_text(context, scanner.take(end_->marker.size()));
      return go_to(&TaggedToolParser::in_text);
    }
    if (is_string_) {
      context.add_arguments("\"");
    } else {
      context.add_arguments(tags_.has_bare_values() ? read_bare_value(text_, types_) : json_or_string(text_));
    }
    return go_to(&TaggedToolParser::between_arguments);
  }

  /// Malformed if the marker just taken is part of the value.
  Step confirm_end(Scanner& scanner) {
    if (!end_->followers.empty()) return expect_marker(scanner, end_->followers);
    if (!end_->needs_new_key) return Step::advanced;
    if (const Step outcome = take_key(scanner); outcome != Step::advanced) return outcome;
    const bool is_new = tool_ != nullptr && tool_->listed.contains(key_) && !keys_.contains(key_);
    return is_new ? Step::advanced : Step::malformed;
  }

  Step take_key(Scanner& scanner) { return take_name(scanner, tags_.before_text.substr(0, 1), key_); }

  // What may be JSON is buffered until its end, since it may yet turn out to be a string.
  void add_text(ParseContext& context, std::string_view text) {
    if (!text.empty()) text.remove_prefix(std::exchange(bytes_to_drop_, 0));
    if (is_string_) {
      context.add_arguments(escape_json(text));
    } else {
      text_ += text;
    }
  }

  const ToolCallFormat& format_;
  const ArgumentTags& tags_;
  bool has_own_opener_;
  std::vector<std::string_view> end_markers_;
  std::unique_ptr<ToolParser> json_calls_;

  // Of the call being read.
  std::string name_;
  const ArgumentTypes* tool_ = nullptr;
  std::set<std::string> keys_;

  // Of the argument being read.
  std::string key_;
  Types types_ = kAnyType;
  bool is_string_ = false;
  std::size_t bytes_to_drop_ = 0;
  std::string text_;
  JsonValueScanner json_;
  const ValueEnd* end_ = nullptr;
};

}  // namespace

std::unique_ptr<ToolParser> make_tagged_tool_parser(const ToolCallFormat& format, std::string_view opener) {
  return std::make_unique<TaggedToolParser>(format, opener);
}

}  // namespace cleave::reply

#include "text/jinja/continuation.hpp"

#include "base/error.hpp"
#include "text/jinja/strings.hpp"

namespace cleave::jinja {
namespace {

// The marker that transformers uses. Its space shows whether the template trims the message.
constexpr std::string_view kMarker = "CONTINUE_FINAL_MESSAGE_TAG ";

Value entry_of(const Value& object, std::string_view key) {
  return object.is(Kind::dict) ? object.as_dict().get(key) : Value();
}

Value with_entry(const Value& object, std::string_view key, const Value& value) {
  Dict dict = object.as_dict();
  dict.set(key, value);
  return dict;
}

}  // namespace

Continuation::Continuation(const Value& messages) {
  Items marked = messages.as_items();
  if (marked.empty()) throw Error("continue_final_message is set, but there is no message");
  const Value content = mark_content(entry_of(marked.back(), "content"));
  marked.back() = with_entry(marked.back(), "content", content);
  marked_messages_ = std::move(marked);
}

Value Continuation::mark_content(const Value& content) {
  if (content.is_string()) {
    final_text_ = content.as_string();
    return final_text_ + std::string(kMarker);
  }
  Items parts = content.is(Kind::list) ? content.as_items() : Items();
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    if (const Value text = entry_of(*part, "text"); text.is_string()) {
      *part = with_entry(*part, "text", mark_content(text));
      return parts;
    }
  }
  throw Error("continue_final_message is set, but the last message has no text to continue");
}

std::string Continuation::cut(std::string_view prompt) const {
  const std::size_t end = find_last_text(prompt, strip(kMarker));
  if (end == std::string_view::npos || find_text(prompt, strip(final_text_)) == std::string_view::npos) {
    throw Error("continue_final_message is set, but the chat template drops or rewrites the last message");
  }
  const bool is_trimmed = !prompt.substr(end).starts_with(kMarker);
  return std::string(is_trimmed ? strip_right(prompt.substr(0, end)) : prompt.substr(0, end));
}

}  // namespace cleave::jinja

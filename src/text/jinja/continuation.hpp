#pragma once

#include <string>
#include <string_view>

#include "text/jinja/value.hpp"

namespace cleave::jinja {

/// `continue_final_message`, as transformers implements it: a marker is appended to the last message's text,
/// and the rendered prompt is cut at that marker.
class Continuation {
 public:
  explicit Continuation(const Value& messages);

  const Value& marked_messages() const { return marked_messages_; }
  std::string cut(std::string_view prompt) const;

 private:
  Value mark_content(const Value& content);

  std::string final_text_;
  Value marked_messages_;
};

}  // namespace cleave::jinja

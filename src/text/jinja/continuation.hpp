#pragma once

#include <string>
#include <string_view>

#include "text/jinja/value.hpp"

namespace cleave::jinja {

/// Ends a prompt within its last message. A template cannot be asked for that, so the message's text gets a
/// marker, and the prompt is cut where the marker comes out.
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

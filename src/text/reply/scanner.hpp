#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace cleave::reply {

constexpr std::string_view kWhiteSpace = " \t\r\n";

/// A cursor over text that arrives in chunks. The views that it returns are valid until the next `feed`.
class Scanner {
 public:
  void feed(std::string_view text);
  /// No more text will come.
  void close() { is_closed_ = true; }
  bool is_closed() const { return is_closed_; }
  std::string_view rest() const { return std::string_view(text_).substr(position_); }

  std::string_view take(std::size_t count);
  std::string_view take_any_of(std::string_view characters);
  /// Takes the text up to the first marker, or up to a suffix that is the start of one.
  std::string_view take_before(std::span<const std::string_view> markers);
  std::string_view take_before(std::string_view marker) { return take_before({&marker, 1}); }
  /// Takes `literal` if it comes next.
  bool accept(std::string_view literal);
  /// Whether one of `literals` comes next, or nothing if more text is needed to tell.
  std::optional<bool> is_at(std::span<const std::string_view> literals) const;
  /// Whether the remaining text is a proper prefix of `literal`, so that more text could complete it.
  bool is_partial(std::string_view literal) const;

  /// Keeps all that is taken from here on, in case it turns out not to be markup.
  void mark() { mark_ = position_; }
  /// Returns the text taken since `mark`, and clears the mark.
  std::string_view unmark();
  /// Like `unmark`, but puts that text back.
  std::string_view rewind();

 private:
  std::string text_;
  std::size_t position_ = 0;
  std::optional<std::size_t> mark_;
  bool is_closed_ = false;
};

/// Finds where a JSON value ends, by its brackets and quotes alone. Markup outside a string ends it too.
class JsonValueScanner {
 public:
  /// A strict one also stops at what valid JSON cannot have: a line break in a string, or a backslash
  /// outside.
  explicit JsonValueScanner(bool is_strict) : is_strict_(is_strict) {}
  JsonValueScanner() = default;

  /// Takes as much of the value as has arrived.
  std::string_view take_from(Scanner& scanner);
  bool has_ended() const { return has_ended_; }

 private:
  bool is_strict_ = false;
  int depth_ = 0;
  bool in_string_ = false;
  bool is_escaped_ = false;
  bool has_ended_ = false;
};

}  // namespace cleave::reply

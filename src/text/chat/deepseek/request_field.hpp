#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/value.hpp"

namespace cleave::chat::deepseek {

/// A value in a request with its path, which every Error names. Null counts as absent.
class RequestField {
 public:
  RequestField(jinja::Value value, std::string path) : value_(std::move(value)), path_(std::move(path)) {}

  const jinja::Value& value() const { return value_; }
  bool is_absent() const { return value_.is(jinja::Kind::none); }

  RequestField operator[](std::string_view name) const;
  /// Empty if the value is absent.
  std::vector<RequestField> items() const;
  std::string string() const;
  std::string string_or_empty() const { return is_absent() ? "" : string(); }
  /// The index of the choice that it equals.
  std::size_t choice(std::span<const std::string_view> choices) const;
  std::optional<bool> boolean() const;
  void check_boolean() const { boolean(); }
  /// As Python's `json.dumps` writes it, with characters beyond ASCII unescaped.
  std::string json() const;

  [[noreturn]] void refuse(std::string_view wanted) const;

 private:
  jinja::Value value_;
  std::string path_;
};

}  // namespace cleave::chat::deepseek

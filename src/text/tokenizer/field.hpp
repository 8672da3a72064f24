#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.hpp"
#include "base/token.hpp"

namespace cleave::tokenizer {

/// A place in a JSON file, which may be absent. A wrong type is an Error that names the place.
class Field {
 public:
  /// Calls `use` with the file's root, and puts the file's name before any Error. Fields, and the views
  /// that they give, last as long as that call.
  static void read(const std::filesystem::path& file, const std::function<void(const Field&)>& use);

  /// Neither absent nor null.
  bool is_set() const;
  bool is_text() const;
  bool is_list() const;

  Field operator[](std::string_view key) const;
  std::vector<Field> elements() const;
  std::vector<std::pair<std::string_view, Field>> members() const;

  std::string_view text() const;
  /// A text of exactly one character.
  std::string_view character() const;
  bool flag() const;
  bool flag_or(bool fallback) const { return is_set() ? flag() : fallback; }
  double number() const;
  int integer_below(int limit) const;
  TokenId id() const;

  /// `problem` completes a sentence that begins with the place.
  [[noreturn]] void reject(std::string_view problem) const;
  /// For a valid value that is not implemented.
  [[noreturn]] void refuse(std::string_view implemented) const;

 private:
  Field(const Json* value, std::string place);

  [[noreturn]] void reject_type(std::string_view wanted) const;
  std::string describe() const;

  const Json* value_;
  std::string place_;
};

/// The steps of a component in order, out of any nested Sequence, whose list is under `list_key`.
/// Their number is limited, as each is a pass over the text or a level of recursion.
std::vector<Field> flatten_sequence(const Field& component, std::string_view list_key);

}  // namespace cleave::tokenizer

#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.hpp"
#include "base/processor_deadline.hpp"
#include "base/token.hpp"

namespace cleave::tokenizer {

/// Tables are indexed by id. This is eight times the largest vocabularies.
constexpr int kIdLimit = (1 << 21) / kLimitDivisor;

/// A value in a JSON file, possibly absent, with its path. A wrong type throws an Error that names the path.
class Field {
 public:
  /// Calls `use` with the file's root, and prefixes any Error with the file's name. Fields, and the string
  /// views that they return, are valid only during that call.
  static void read(const std::filesystem::path& file, const std::function<void(const Field&)>& use);

  /// For a component that no file describes. `root` outlives the Field.
  explicit Field(const Json& root) : Field(&root, "") {}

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
  void check_id() const { id(); }

  /// Throws an Error: the path, then `problem`.
  [[noreturn]] void reject(std::string_view problem) const;
  /// Throws an Error for a value that is valid but not implemented.
  [[noreturn]] void refuse(std::string_view implemented) const;

 private:
  Field(const Json* value, std::string path);

  [[noreturn]] void reject_type(std::string_view wanted) const;
  std::string describe() const;

  const Json* value_;
  std::string path_;
};

/// The steps of a component in order, with any nested Sequence (listed under `list_key`) flattened. Their
/// number is limited, as each is a pass over the text or a level of recursion.
std::vector<Field> flatten_sequence(const Field& component, std::string_view list_key);

}  // namespace cleave::tokenizer

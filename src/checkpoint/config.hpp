#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "base/json.hpp"

namespace cleave::checkpoint {

/// A model's config.json, or a section of it. Values are checked as they are read, and errors name the key.
/// A null counts as absent.
class Config {
 public:
  /// Reads the language model's keys, which may be in `text_config`. `model` is a folder, or a GGUF file,
  /// whose keys are translated. `overrides` is a JSON object, or empty; it is merged in, section by section.
  static Config read(const std::filesystem::path& model, std::string_view overrides);
  /// The file that `read` takes them from.
  static std::filesystem::path path_in(const std::filesystem::path& model);
  Config(Json values, std::string origin);

  const Json& json() const { return *values_; }
  bool has(const std::string& key) const { return find(key) != nullptr; }
  /// Accepts a key that changes nothing, so that it is not among `unread_keys`.
  void ignore(std::initializer_list<std::string> keys) const { read_keys_.insert(keys); }
  /// For the few keys where null and absent differ.
  bool is_null(const std::string& key) const;

  /// A whole number, from 1 to a bound that keeps products of two sizes within 64 bits.
  int size(const std::string& key, int fallback) const;
  /// Above zero.
  double positive(const std::string& key, std::optional<double> fallback = std::nullopt) const;
  double number(const std::string& key, double fallback) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, const std::string& fallback) const;
  std::vector<int> integers(const std::string& key) const;
  std::vector<std::string> texts(const std::string& key) const;
  /// Empty if absent.
  Config section(const std::string& key) const;

  /// The keys with a value that nothing has asked for.
  std::vector<std::string> unread_keys() const;
  /// Refuses `key` unless it is absent or has the `neutral` value, given as JSON.
  void refuse(const std::string& key, std::string_view neutral = "null") const;
  /// "<origin>: <key> is <value>, but <complaint>".
  Error error(const std::string& key, std::string_view complaint) const;

 private:
  const Json* find(const std::string& key) const;

  std::shared_ptr<const Json> values_;
  std::string origin_;
  std::string section_prefix_;
  mutable std::set<std::string> read_keys_;
};

}  // namespace cleave::checkpoint

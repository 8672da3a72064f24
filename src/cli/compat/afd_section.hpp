#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/json.hpp"

namespace cleave::compat {

/// Reads one JSON object of afd-plugin's config, accepting every spelling of a value that the plugin does.
/// Reading a key removes it, so the keys that remain at the end are unknown ones. A null counts as absent.
class AfdSection {
 public:
  AfdSection(Json values, std::string path);

  /// Lets `alias` stand for `key`. The two together are an error.
  void allow_alias(const std::string& key, const std::string& alias);

  /// true or false, 1 or 0, or the text of one of those, of yes or no, or of on or off.
  std::optional<bool> boolean(const std::string& key);
  /// A whole number, or its text.
  std::optional<int> integer(const std::string& key, int min = 1, int max = std::numeric_limits<int>::max());
  /// Throws if the key has any other value than `only`.
  void require_if_present(const std::string& key, int only) { integer(key, only, only); }
  /// Trimmed, and never empty.
  std::optional<std::string> text(const std::string& key);
  /// The one of `choices` that matches the value, ignoring case.
  std::optional<std::string> choice(const std::string& key, const std::vector<std::string>& choices);
  /// Empty if absent.
  AfdSection section(const std::string& key);

  std::vector<std::string> unread_keys() const;
  /// The message says which keys `owner` takes.
  void refuse_unread_keys(const std::string& owner) const;

 private:
  Json take(const std::string& key);
  Error error(const std::string& key, const Json& value, const std::string& expectation) const;

  Json values_;
  std::string path_;
  std::vector<std::string> known_keys_;
};

}  // namespace cleave::compat

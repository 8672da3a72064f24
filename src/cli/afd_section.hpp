#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/json.hpp"

namespace cleave::cli {

/// An object of afd-plugin's config, whose values may be spelt in any way that it allows. Reading a key takes
/// it out, so what is left at the end is unknown. A null counts as absent.
class AfdSection {
 public:
  AfdSection(Json values, std::string path);

  /// Lets `alias` stand for `key`. The two together are an error.
  void allow_alias(const std::string& key, const std::string& alias);

  /// true or false, 1 or 0, or the text of one of those, of yes or no, or of on or off.
  std::optional<bool> flag(const std::string& key);
  /// A whole number, or its text.
  std::optional<int> integer(const std::string& key, int least = 1,
                             int most = std::numeric_limits<int>::max());
  /// Trimmed, and never empty.
  std::optional<std::string> text(const std::string& key);
  /// The one of `choices` that the value is, in any case.
  std::optional<std::string> choice(const std::string& key, const std::vector<std::string>& choices);
  /// Empty if absent.
  AfdSection section(const std::string& key);

  std::vector<std::string> unread_keys() const;
  /// `owner` is who lacks the key, for the message.
  void refuse_unread_keys(const std::string& owner) const;

 private:
  Json take(const std::string& key);
  Error error(const std::string& key, const Json& value, const std::string& expectation) const;

  Json values_;
  std::string path_;
  std::vector<std::string> known_keys_;
};

}  // namespace cleave::cli

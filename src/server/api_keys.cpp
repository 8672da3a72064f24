#include "server/api_keys.hpp"

#include <algorithm>
#include <sstream>

#include <strings.h>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/sha256.hpp"
#include "base/strings.hpp"

namespace cleave::server {

void ApiKeys::add(std::string_view key) {
  if (key.empty()) throw Error("--api-key is empty; give it a key, or leave it out");
  digests_.insert(sha256(key));
}

std::optional<std::string> ApiKeys::identify(const std::string& authorization) const {
  if (empty()) return "";
  const std::string scheme = "Bearer ";
  if (::strncasecmp(authorization.c_str(), scheme.c_str(), scheme.size()) != 0) return std::nullopt;
  // The time that a search for a digest takes does not tell how much of a guess was right.
  const auto found = digests_.find(sha256(trimmed(std::string_view(authorization).substr(scheme.size()))));
  return found == digests_.end() ? std::nullopt : std::optional(*found);
}

std::vector<std::string> read_api_key_file(const std::filesystem::path& file) {
  std::vector<std::string> keys;
  std::istringstream lines(read_text_file(file));
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    const std::string_view key = trimmed(line);
    if (key.empty() || key.starts_with('#')) continue;
    if (std::ranges::any_of(key, [](unsigned char c) { return c <= ' '; })) {
      throw Error(
          "line {} of {} has more than one word; give each key, and each # comment, a line of its own",
          number, file.string());
    }
    keys.emplace_back(key);
  }
  if (keys.empty()) throw Error("{} holds no key", file.string());
  return keys;
}

std::string cache_namespace_of(std::span<const std::string> parts) {
  if (std::ranges::all_of(parts, &std::string::empty)) return {};
  std::string digests;  // of a fixed size each, so that no part can run into the next
  for (const std::string& part : parts) digests += sha256(part);
  return sha256(digests);
}

}  // namespace cleave::server

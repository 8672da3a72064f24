#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cleave::server {

/// The bearer tokens of a server. Only their digests are kept.
class ApiKeys {
 public:
  void add(std::string_view key);
  bool empty() const { return digests_.empty(); }

  /// The client that sent this Authorization header: its key's digest, or "" on a server without keys.
  /// Nothing if the key is missing or wrong.
  std::optional<std::string> identify(const std::string& authorization) const;

 private:
  std::set<std::string> digests_;
};

/// Reads a key from each line that is neither blank nor a comment.
std::vector<std::string> read_api_key_file(const std::filesystem::path& file);

/// For GenerationRequest::cache_namespace: a SHA-256 digest that differs if any of `parts` does, or "" if all
/// are empty.
std::string cache_namespace_of(std::span<const std::string> parts);

}  // namespace cleave::server

#pragma once

#include <optional>
#include <string>
#include <string_view>

/// Validation of names before they become part of a URL or of a path in the cache.
namespace cleave::hub {

/// A repo id: "owner/name", or a bare "name" as the oldest repositories have.
bool is_repo_id(std::string_view text);

/// A model on the hub.
struct ModelName {
  std::string repo;
  std::string tag;  // chooses among GGUF files; may be empty
};

/// Nothing unless `text` is a repo id, perhaps followed by ":TAG".
std::optional<ModelName> parse_model_name(std::string_view text);

/// Relative, and unable to lead out of the folder that it is appended to.
bool is_contained_path(std::string_view text);

bool is_sha1(std::string_view text);
bool is_sha256(std::string_view text);

bool is_web_url(std::string_view text);

}  // namespace cleave::hub

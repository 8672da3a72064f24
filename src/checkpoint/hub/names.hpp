#pragma once

#include <string_view>

/// What a name must look like before it becomes part of a URL or of a path in the cache.
namespace cleave::hub {

/// "owner/name", or a bare "name" as the oldest repositories have.
bool is_repo_name(std::string_view text);

/// Relative, and unable to lead out of the folder that it is appended to.
bool is_contained_path(std::string_view text);

bool is_sha1(std::string_view text);
bool is_sha256(std::string_view text);

bool is_web_url(std::string_view text);

}  // namespace cleave::hub

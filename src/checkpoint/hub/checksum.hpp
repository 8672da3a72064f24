#pragma once

#include <filesystem>
#include <string_view>

namespace cleave::hub {

/// `checksum` is in hex: the SHA-256 of the contents, or the SHA-1 that git gives them as a blob.
bool matches_checksum(const std::filesystem::path& path, std::string_view checksum);

}  // namespace cleave::hub

#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace cleave::gguf {

/// Whether the name ends in ".gguf", in either case.
bool has_gguf_extension(std::string_view name);

/// Whether a model's path is a GGUF file, by its name or else by its first bytes, and not a folder.
bool is_gguf(const std::filesystem::path& path);

/// For any part of a split set, NAME-00002-of-00003.gguf, the names of all its parts in order. For any other
/// name, that name alone.
std::vector<std::string> part_names(const std::string& name);

/// The first of `part_names`.
std::string first_part_name(const std::string& name);

}  // namespace cleave::gguf

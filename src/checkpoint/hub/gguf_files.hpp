#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Which of the files of a repository, or of a folder, are GGUF models.
namespace cleave::hub {

using FileNames = std::vector<std::string>;

/// The first part of each model, in order. Importance matrices, vision projectors and drafters are no models.
FileNames gguf_models(const FileNames& files);

/// Whether the model is to be had only as GGUF. Some such repositories have a config.json too.
bool has_only_gguf(const FileNames& files);

/// As llama.cpp chooses: the first model that has the tag in its path. Without a tag, the first of Q4_K_M,
/// else of Q8_0, else of all.
std::optional<std::string> choose_gguf(const FileNames& files, std::string_view tag);

/// The files in `folder`, down to `depth` folders below it, by their paths within it.
FileNames files_in(const std::filesystem::path& folder, int depth);

/// "a, b, c and 7 more", for a message.
std::string name_some(const FileNames& files, std::size_t most);

}  // namespace cleave::hub

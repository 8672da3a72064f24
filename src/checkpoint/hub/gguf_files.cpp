#include "checkpoint/hub/gguf_files.hpp"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/format.h>

#include "base/strings.hpp"
#include "checkpoint/hub/model_files.hpp"
#include "checkpoint/hub/names.hpp"
#include "gguf/file_names.hpp"

namespace cleave::hub {
namespace {

/// A model that was quantised with one may say so too, but it also names its type.
bool is_importance_matrix(std::string_view name) {
  const std::string text = lowered(std::string(name));
  const auto begins_type = [](char letter, char digit) {
    return letter == 'q' && digit >= '1' && digit <= '8';
  };
  return text.find("imatrix") != text.npos && std::ranges::adjacent_find(text, begins_type) == text.end();
}

bool is_gguf_model(std::string_view path) {
  constexpr std::array kCompanions = {"mmproj", "mtp-", "dflash-", "dspark-", "eagle3-"};
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return is_contained_path(path) && gguf::has_gguf_extension(name) && !name.starts_with('.') &&
         !is_importance_matrix(name) &&
         std::ranges::none_of(kCompanions, [&](const char* word) { return name.find(word) != name.npos; });
}

/// In either case, and as a whole word, so that F16 does not match BF16, nor Q4_K match Q4_K_M.
bool has_tag(const std::string& path, std::string_view tag) {
  const std::string text = lowered("/" + path), word = lowered(std::string(tag));
  const auto is_among = [&](std::size_t at, std::string_view marks) {
    return marks.find(text[at]) != marks.npos;
  };
  for (std::size_t at = text.find(word, 1); at != text.npos; at = text.find(word, at + 1)) {
    if (is_among(at - 1, "-./") && is_among(at + word.size(), "-.")) return true;
  }
  return false;
}

}  // namespace

FileNames gguf_models(const FileNames& files) {
  std::set<std::string> models;
  for (const std::string& file : files) {
    if (is_gguf_model(file)) models.insert(gguf::first_part_name(file));
  }
  return {models.begin(), models.end()};
}

bool has_only_gguf(const FileNames& files) {
  const auto is_safetensors = [](const std::string& file) { return file.ends_with(".safetensors"); };
  const bool has_config = std::ranges::find(files, kConfigFile) != files.end();
  return std::ranges::any_of(files, is_gguf_model) &&
         !(has_config && std::ranges::any_of(files, is_safetensors));
}

std::optional<std::string> choose_gguf(const FileNames& files, std::string_view tag) {
  const FileNames models = gguf_models(files);
  const auto first_with = [&](std::string_view wanted) {
    const auto found =
        std::ranges::find_if(models, [&](const std::string& path) { return has_tag(path, wanted); });
    return found == models.end() ? std::nullopt : std::optional(*found);
  };
  if (!tag.empty()) return first_with(tag);
  for (const char* usual : {"Q4_K_M", "Q8_0"}) {
    if (auto model = first_with(usual)) return model;
  }
  return models.empty() ? std::nullopt : std::optional(models.front());
}

FileNames files_in(const std::filesystem::path& folder, int depth) {
  FileNames files;
  std::error_code failure, ignored;
  for (std::filesystem::recursive_directory_iterator entry(folder, failure), end; !failure && entry != end;
       entry.increment(failure)) {
    if (entry.depth() == depth) entry.disable_recursion_pending();
    if (!entry->is_directory(ignored)) files.push_back(entry->path().lexically_relative(folder).string());
  }
  return files;
}

std::string name_some(const FileNames& files, std::size_t most) {
  const std::size_t named = std::min(files.size(), most);
  const std::string rest = named < files.size() ? fmt::format(" and {} more", files.size() - named) : "";
  return fmt::format("{}{}", fmt::join(files.begin(), files.begin() + named, ", "), rest);
}

}  // namespace cleave::hub

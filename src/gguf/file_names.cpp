#include "gguf/file_names.hpp"

#include <fstream>
#include <optional>

#include <fmt/core.h>

#include "base/strings.hpp"
#include "gguf/header.hpp"

namespace cleave::gguf {
namespace {

constexpr std::string_view kExtension = ".gguf";

struct SplitName {
  std::string_view stem;
  int count;
  std::string_view extension;

  std::string part(int number) const {
    return fmt::format("{}-{:05}-of-{:05}{}", stem, number, count, extension);
  }
};

std::optional<SplitName> parse_split_name(std::string_view name) {
  constexpr std::size_t kSuffixBytes = std::string_view("-00001-of-00002.gguf").size();
  if (name.size() < kSuffixBytes || !has_gguf_extension(name)) return std::nullopt;
  std::string_view rest = name;
  const std::string_view stem = take_prefix(rest, name.size() - kSuffixBytes);
  const int number = parse_number<int>(rest.substr(1, 5)).value_or(0);
  const SplitName split{stem, parse_number<int>(rest.substr(10, 5)).value_or(0), rest.substr(15)};
  if (number < 1 || number > split.count || split.part(number) != name) return std::nullopt;
  return split;
}

}  // namespace

bool has_gguf_extension(std::string_view name) { return lowered(std::string(name)).ends_with(kExtension); }

bool is_gguf(const std::filesystem::path& path) {
  std::error_code ignored;
  if (has_gguf_extension(path.native())) return !std::filesystem::is_directory(path, ignored);
  // Ollama and the hub's cache name their files by a hash.
  std::string magic(kMagic.size(), '\0');
  if (std::filesystem::is_regular_file(path, ignored))
    std::ifstream(path).read(magic.data(), std::ssize(magic));
  return magic == kMagic;
}

std::vector<std::string> part_names(const std::string& name) {
  const std::optional<SplitName> split = parse_split_name(name);
  if (!split) return {name};
  std::vector<std::string> names;
  for (int number = 1; number <= split->count; ++number) names.push_back(split->part(number));
  return names;
}

std::string first_part_name(const std::string& name) {
  const std::optional<SplitName> split = parse_split_name(name);
  return split ? split->part(1) : name;
}

}  // namespace cleave::gguf

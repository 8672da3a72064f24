#include "checkpoint/hub/names.hpp"

#include <algorithm>
#include <cctype>

namespace cleave::hub {
namespace {

bool is_word_character(unsigned char c) { return c < 0x80 && (std::isalnum(c) != 0 || c == '_'); }

// "--" is what stands for the slash in the cache's folder names.
bool is_repo_id_part(std::string_view part) {
  constexpr std::size_t kMaxLength = 96;
  return !part.empty() && part.size() <= kMaxLength && is_word_character(part.front()) &&
         is_word_character(part.back()) && part.find("--") == std::string_view::npos &&
         part.find("..") == std::string_view::npos &&
         std::ranges::all_of(part, [](char c) { return is_word_character(c) || c == '-' || c == '.'; });
}

bool is_path_part(std::string_view part) {
  return !part.empty() && part != "." && part != ".." &&
         std::ranges::none_of(part, [](unsigned char c) { return c < ' ' || c == '\\'; });
}

bool is_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

bool is_repo_id(std::string_view text) {
  const std::size_t slash = text.find('/');
  if (slash == std::string_view::npos) return is_repo_id_part(text);
  return is_repo_id_part(text.substr(0, slash)) && is_repo_id_part(text.substr(slash + 1));
}

std::optional<ModelName> parse_model_name(std::string_view text) {
  const std::size_t colon = text.find(':');
  const bool has_tag = colon != std::string_view::npos;
  ModelName name{std::string(text.substr(0, colon)), std::string(has_tag ? text.substr(colon + 1) : "")};
  if (!is_repo_id(name.repo) || (has_tag && !is_repo_id_part(name.tag))) return std::nullopt;
  return name;
}

bool is_contained_path(std::string_view text) {
  for (std::size_t slash = text.find('/'); slash != std::string_view::npos; slash = text.find('/')) {
    if (!is_path_part(text.substr(0, slash))) return false;
    text.remove_prefix(slash + 1);
  }
  return is_path_part(text);
}

bool is_sha1(std::string_view text) { return text.size() == 40 && is_hex(text); }

bool is_sha256(std::string_view text) { return text.size() == 64 && is_hex(text); }

bool is_web_url(std::string_view text) { return text.starts_with("https://") || text.starts_with("http://"); }

}  // namespace cleave::hub

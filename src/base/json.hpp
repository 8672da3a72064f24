#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

namespace cleave::inline base {

using Json = nlohmann::json;
/// Keeps keys in their written order, which chat templates can see. Lookup is linear: not for large objects.
using OrderedJson = nlohmann::ordered_json;

/// Throws an Error that begins with `origin` if the text is malformed or nested absurdly deep.
template <typename Document = Json>
Document parse_json(std::string_view text, std::string_view origin);

/// Reads a file that must hold one JSON object.
Json read_json_object(const std::filesystem::path& path);

/// On one line. Paths, names and messages may hold any bytes, so what is not UTF-8 becomes U+FFFD.
std::string dump_json(const OrderedJson& document);

/// The library's own `empty()` is false for every string.
bool is_empty_string(const OrderedJson& value);

/// Escapes `text` for a JSON string, minimally. It works byte by byte, so a text may be split anywhere.
std::string escape_json(std::string_view text);

/// The offset of the first `is_wanted` character outside any string, or npos. The JSON may be malformed.
template <typename Predicate>
std::size_t find_outside_strings(std::string_view json, Predicate is_wanted) {
  bool in_string = false;
  for (std::size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += json[i] == '\\';
    } else if (is_wanted(json[i])) {
      return i;
    }
  }
  return std::string_view::npos;
}

}  // namespace cleave::inline base

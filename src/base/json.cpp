#include "base/json.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/file.hpp"

namespace cleave {
namespace {

// The parser needs no stack, but copying, comparing and printing a document recurse.
constexpr int kMaxDepth = 128;

bool nests_too_deeply(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size() && depth <= kMaxDepth; ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string && c == '\\') ++i;
    if (!in_string && (c == '[' || c == '{')) ++depth;
    if (!in_string && (c == ']' || c == '}')) --depth;
  }
  return depth > kMaxDepth;
}

}  // namespace

template <typename Document>
Document parse_json(std::string_view text, std::string_view origin) {
  if (nests_too_deeply(text)) throw Error("{} nests more than {} levels deep", origin, kMaxDepth);
  try {
    return Document::parse(text);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.kind.id] cause"
    throw Error("{} is not valid JSON: {:.200}", origin, message.substr(message.find(' ') + 1));
  }
}

template Json parse_json<Json>(std::string_view, std::string_view);
template OrderedJson parse_json<OrderedJson>(std::string_view, std::string_view);

Json read_json_object(const std::filesystem::path& path) {
  Json document = parse_json(read_text_file(path), path.string());
  if (!document.is_object()) {
    throw Error("{} must hold a JSON object, but holds a JSON {}", path.string(), document.type_name());
  }
  return document;
}

}  // namespace cleave

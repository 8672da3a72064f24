#include "text/chat/client_json.hpp"

#include <charconv>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace cleave::chat {
namespace {

constexpr int kMaxMembers = 16384;

bool has_oversized_object(std::string_view text) {
  std::vector<int> members{0};
  const auto is_one_too_many = [&](char c) {
    if (c == '{') members.push_back(0);
    if (c == '}' && members.size() > 1) members.pop_back();
    return c == ':' && ++members.back() > kMaxMembers;
  };
  return find_outside_strings(text, is_one_too_many) != std::string_view::npos;
}

constexpr std::string_view kReplacementEscape = "\\ufffd";

enum class Surrogate { none, high, low };

Surrogate escaped_surrogate(std::string_view text) {
  if (!text.starts_with("\\u") || text.size() < kReplacementEscape.size()) return Surrogate::none;
  unsigned unit = 0;
  std::from_chars(text.data() + 2, text.data() + kReplacementEscape.size(), unit, 16);
  if (unit < 0xD800 || unit > 0xDFFF) return Surrogate::none;
  return unit < 0xDC00 ? Surrogate::high : Surrogate::low;
}

/// A copy of the JSON with each lone surrogate replaced, or nothing if it has none.
std::optional<std::string> without_lone_surrogates(std::string_view json) {
  constexpr std::size_t kSize = kReplacementEscape.size();
  std::optional<std::string> mended;
  for (std::size_t at = json.find('\\'); at != std::string_view::npos; at = json.find('\\', at + 2)) {
    const Surrogate half = escaped_surrogate(json.substr(at));
    if (half == Surrogate::high && escaped_surrogate(json.substr(at + kSize)) == Surrogate::low) {
      at += kSize;
    } else if (half != Surrogate::none) {
      if (!mended) mended = json;
      mended->replace(at, kSize, kReplacementEscape);
    }
  }
  return mended;
}

}  // namespace

OrderedJson parse_client_json(std::string_view text, std::string_view origin) {
  if (has_oversized_object(text))
    throw Error("{} has an object of more than {} members", origin, kMaxMembers);
  const std::optional<std::string> mended = without_lone_surrogates(text);
  return parse_json<OrderedJson>(mended ? std::string_view(*mended) : text, origin);
}

std::optional<OrderedJson> try_parse_client_json(std::string_view text) {
  try {
    return parse_client_json(text, "an earlier reply");
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace cleave::chat

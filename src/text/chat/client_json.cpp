#include "text/chat/client_json.hpp"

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

}  // namespace

OrderedJson parse_client_json(std::string_view text, std::string_view origin) {
  if (has_oversized_object(text))
    throw Error("{} has an object of more than {} members", origin, kMaxMembers);
  return parse_json<OrderedJson>(text, origin);
}

std::optional<OrderedJson> parse_call_arguments(std::string_view text) {
  try {
    return parse_client_json(text, "the arguments");
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace cleave::chat

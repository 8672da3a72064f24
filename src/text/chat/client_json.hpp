#pragma once

#include <optional>
#include <string_view>

#include "base/json.hpp"

// Lookup in an OrderedJson is linear, so JSON from clients may not have very large objects.
namespace cleave::chat {

/// As parse_json, but it also refuses an object of over 16,384 members.
OrderedJson parse_client_json(std::string_view text, std::string_view origin);

/// Parses an earlier tool call's arguments. Nothing if the model wrote invalid JSON, or they exceed a limit.
std::optional<OrderedJson> parse_call_arguments(std::string_view text);

}  // namespace cleave::chat

#pragma once

#include <optional>
#include <string_view>

#include "base/json.hpp"

// Lookup in an OrderedJson is linear, so JSON from clients may not have very large objects.
namespace cleave::chat {

/// As parse_json, but it also refuses an object of over 16,384 members, and reads half of a surrogate pair as
/// U+FFFD. JavaScript leaves those where it cuts a string.
OrderedJson parse_client_json(std::string_view text, std::string_view origin);

/// For what a model wrote in an earlier turn. Nothing if it is not JSON, or exceeds a limit.
std::optional<OrderedJson> try_parse_client_json(std::string_view text);

}  // namespace cleave::chat

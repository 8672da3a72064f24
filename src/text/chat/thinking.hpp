#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "base/json.hpp"

namespace cleave::chat {

/// OpenAI's values of `reasoning_effort`.
inline constexpr std::array<std::string_view, 7> kEfforts = {"none", "minimal", "low", "medium",
                                                             "high", "xhigh",   "max"};
/// Clients and templates use either name.
inline constexpr std::array kThinkingSwitches = {"thinking", "enable_thinking"};

/// By an encoder's variables: either switch turns thinking on, and with neither given, `reasoning_effort`
/// decides.
std::optional<bool> wants_thinking(const OrderedJson& variables);

}  // namespace cleave::chat

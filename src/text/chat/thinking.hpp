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

/// Whether the template's variables ask for thinking. Either switch turns it on; with neither given,
/// `reasoning_effort` decides; with none of them, the result is empty.
std::optional<bool> wants_thinking(const OrderedJson& variables);

}  // namespace cleave::chat

#pragma once

#include <array>
#include <string_view>

/// The prompt encodings of DeepSeek-V3.2 and V4, whose checkpoints have Python in place of a template.
namespace cleave::chat::deepseek {

// The bars are U+FF5C, and the low lines within names U+2581.
constexpr std::string_view kBos = "<｜begin▁of▁sentence｜>";
constexpr std::string_view kEos = "<｜end▁of▁sentence｜>";
constexpr std::string_view kUser = "<｜User｜>";
constexpr std::string_view kAssistant = "<｜Assistant｜>";
constexpr std::string_view kLatestReminder = "<｜latest_reminder｜>";
constexpr std::string_view kResults = "\n\n<function_results>\n{}\n</function_results>";
constexpr std::string_view kTask = "<｜{}｜>";
constexpr std::string_view kDsml = "｜DSML｜";

/// The token of each task is kTask formatted with its name.
inline constexpr std::array<std::string_view, 6> kTasks = {"action", "query", "authority",
                                                           "domain", "title", "read_url"};

}  // namespace cleave::chat::deepseek

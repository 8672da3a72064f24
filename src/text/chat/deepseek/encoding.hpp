#pragma once

#include <array>
#include <string_view>

#include "text/reply/call_format.hpp"

namespace cleave::chat::deepseek {

/// What differs between the prompt encodings of DeepSeek's models.
struct Encoding {
  std::string_view model_type;
  std::string_view name;
  std::string_view file;             // the checkpoint's own encoder
  std::string_view tools_paragraph;  // the constant in that file that describes the tools
  reply::ToolCallFormat reply::ToolCallFormats::* calls;
  std::string_view result;  // wraps each tool result
  /// Tool results are part of a user's turn, and so are adjacent user messages. Otherwise the results are a
  /// block of their own, after which the assistant goes on.
  bool merges_user_turns;
  /// Levels of effort, tasks, further roles, and reasoning from before the last user turn.
  bool has_v4_features;
};

inline constexpr std::array kEncodings = {Encoding{.model_type = "deepseek_v4",
                                                   .name = "DeepSeek-V4's encoding",
                                                   .file = "encoding/encoding_dsv4.py",
                                                   .tools_paragraph = "TOOLS_TEMPLATE",
                                                   .calls = &reply::ToolCallFormats::deepseek_v4,
                                                   .result = "<tool_result>{}</tool_result>",
                                                   .merges_user_turns = true,
                                                   .has_v4_features = true},
                                          Encoding{.model_type = "deepseek_v32",
                                                   .name = "DeepSeek-V3.2's encoding",
                                                   .file = "encoding/encoding_dsv32.py",
                                                   .tools_paragraph = "TOOLS_SYSTEM_TEMPLATE",
                                                   .calls = &reply::ToolCallFormats::deepseek_v32,
                                                   .result = "<result>{}</result>",
                                                   .merges_user_turns = false,
                                                   .has_v4_features = false}};

}  // namespace cleave::chat::deepseek

#pragma once

#include <filesystem>
#include <memory>

#include "text/chat/chat_encoder.hpp"

namespace cleave::chat::dsv4 {

/// DeepSeek-V4's built-in encoder. Its variables are `thinking` or `enable_thinking`, `reasoning_effort`,
/// `drop_thinking`, `tools` and `response_format`.
std::shared_ptr<const ChatEncoder> load_encoder(const std::filesystem::path& model_folder);

}  // namespace cleave::chat::dsv4

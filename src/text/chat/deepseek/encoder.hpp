#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "text/chat/chat_encoder.hpp"

namespace cleave::chat::deepseek {

/// The built-in encoder for this model type, or else for the Python encoder that the folder has, or else
/// null. Its variables are `thinking` or `enable_thinking`, `reasoning_effort`, `drop_thinking`, `tools` and
/// `response_format`.
std::shared_ptr<const ChatEncoder> load_encoder(const std::filesystem::path& model_folder,
                                                std::string_view model_type);

}  // namespace cleave::chat::deepseek

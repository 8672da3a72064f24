#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "text/jinja/chat_template.hpp"

namespace cleave::chat {

/// Turns a conversation into a prompt: with a Jinja chat template, or with built-in code for a model family
/// that ships none. Safe to share between threads.
class ChatEncoder {
 public:
  virtual ~ChatEncoder() = default;

  /// As ChatTemplate::render.
  virtual std::string render(const OrderedJson& messages, const OrderedJson& variables,
                             const jinja::ChatOptions& options) const = 0;
  /// The roles beyond OpenAI's system, user, assistant and tool that it is known to understand.
  virtual std::span<const std::string_view> extra_roles() const { return {}; }
  /// The paragraph that asks for an answer in JSON that follows `schema`.
  virtual std::string describe_answer(std::string_view schema) const;
  /// The literal texts that it writes, and the names and values that it compares against.
  virtual std::vector<std::string> phrases() const = 0;
  /// Describes it for error messages. Requests with tools may use another template than those without.
  virtual std::string origin(bool has_tools) const = 0;
};

/// The template in `override_file`, else the model's own, else its family's encoding, else null.
std::shared_ptr<const ChatEncoder> load_chat_encoder(
    const std::filesystem::path& model_path, std::string_view model_type,
    const std::optional<std::filesystem::path>& override_file);

}  // namespace cleave::chat

#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"

namespace cleave::jinja {

struct ChatOptions {
  /// Ends the prompt with the opening of an assistant's turn.
  bool add_generation_prompt = true;
  /// Leaves the last message open for the model to continue. `check` throws if both are set.
  bool continue_final_message = false;

  void check() const;
};

/// Turns a conversation into a prompt, as transformers' apply_chat_template does.
/// Immutable, cheap to copy and safe to share between threads.
class ChatTemplate {
 public:
  /// The model's own template, or the one in `override_file`; nothing if there is neither.
  static std::optional<ChatTemplate> load(const std::filesystem::path& model_path,
                                          const std::optional<std::filesystem::path>& override_file);

  /// `variables` holds the template's keyword arguments, such as `tools` and `enable_thinking`. Throws an
  /// Error if the template raises an exception or fails.
  std::string render(const OrderedJson& messages, const OrderedJson& variables,
                     const ChatOptions& options) const;
  /// The template's literal text, string constants and attribute names, and the special tokens it is given.
  std::vector<std::string> phrases() const;
  /// The file of the template that is used for requests with tools, or for those without.
  std::filesystem::path file(bool has_tools) const;

 private:
  struct Contents;
  explicit ChatTemplate(std::shared_ptr<const Contents> contents);

  std::shared_ptr<const Contents> contents_;
};

}  // namespace cleave::jinja

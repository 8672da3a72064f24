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
  /// Ends the prompt inside the last message instead. Setting both is an Error.
  bool continue_final_message = false;

  void check() const;
};

/// Turns a conversation into a prompt, as transformers' apply_chat_template does.
/// Immutable, cheap to copy and safe to share between threads.
class ChatTemplate {
 public:
  /// The model's own template, or the one in `override_file`; nothing if there is neither.
  static std::optional<ChatTemplate> load(const std::filesystem::path& model_folder,
                                          const std::optional<std::filesystem::path>& override_file);

  /// `variables` is an object of further names for the template: `tools`, `enable_thinking` and the like.
  /// Throws an Error if the template refuses the conversation or fails on it.
  std::string render(const OrderedJson& messages, const OrderedJson& variables,
                     const ChatOptions& options) const;
  /// Its text, strings and attribute names, and the tokens that it is given as variables.
  std::vector<std::string> phrases() const;
  /// Of the template that serves requests with tools, or those without.
  std::filesystem::path file(bool has_tools) const;

 private:
  struct Contents;
  explicit ChatTemplate(std::shared_ptr<const Contents> contents);

  std::shared_ptr<const Contents> contents_;
};

}  // namespace cleave::jinja

#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "base/token.hpp"
#include "engine/generation.hpp"
#include "text/chat/chat_encoder.hpp"
#include "text/chat/template_capabilities.hpp"
#include "text/tokenizer/chat_tokenizer.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace cleave::core {

/// The side of a model that turns text into tokens and back; the ranks hold the rest.
struct ServedModel {
  std::string name;
  std::vector<std::string> aliases;                       // further names that requests may use
  std::optional<tokenizer::Tokenizer> tokenizer;          // a folder for dummy weights may have none
  std::shared_ptr<const chat::ChatEncoder> chat_encoder;  // null if the model cannot chat
  chat::TemplateCapabilities template_capabilities;
  std::optional<tokenizer::ChatTokenizer> chat_tokenizer;  // if it has a tokenizer and an encoder
  std::shared_ptr<const OrderedJson> template_defaults;  // variables for a chat that lacks them; may be null
  std::vector<TokenId> stop_tokens;
  SamplingOptions sampling_defaults;
  std::optional<int> max_new_tokens;    // for a request that sets no limit
  std::optional<int> max_reply_tokens;  // also for one that asks for more

  bool has_name(std::string_view wanted) const;
  /// The stop tokens within the vocabulary, which --hf-overrides may have shrunk. They are sorted.
  std::vector<TokenId> stop_tokens_below(int vocab_size) const;
  /// Each throws an Error that says what to do if the model lacks the part.
  const tokenizer::Tokenizer& require_tokenizer() const;
  const chat::ChatEncoder& require_chat_encoder() const;
  const tokenizer::ChatTokenizer& require_chat_tokenizer() const;
};

/// `path` is a folder or a GGUF file, and `config` its config after overrides. `chat_template_file` replaces
/// the model's own template.
ServedModel load_served_model(std::string name, const std::filesystem::path& path, const Json& config,
                              const std::optional<std::filesystem::path>& chat_template_file,
                              bool tokenizer_required);

}  // namespace cleave::core

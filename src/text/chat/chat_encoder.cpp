#include "text/chat/chat_encoder.hpp"

#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "gguf/file_names.hpp"
#include "text/chat/deepseek/encoder.hpp"

namespace cleave::chat {
namespace {

class TemplateEncoder final : public ChatEncoder {
 public:
  explicit TemplateEncoder(jinja::ChatTemplate chat_template) : template_(std::move(chat_template)) {}

  std::string render(const OrderedJson& messages, const OrderedJson& variables,
                     const jinja::ChatOptions& options) const override {
    std::string prompt = template_.render(messages, variables, options);
    if (!options.add_generation_prompt || !ends_with_reply(messages)) return prompt;
    // Some templates, such as DeepSeek-V3.1's, open the assistant's turn only after a user's.
    const bool is_open = prompt != template_.render(messages, variables, {.add_generation_prompt = false});
    return is_open ? prompt : prompt + generation_prompt(variables);
  }

  std::vector<std::string> phrases() const override { return template_.phrases(); }

  std::string origin(bool has_tools) const override {
    return fmt::format("the chat template in {}", template_.file(has_tools).string());
  }

 private:
  static bool ends_with_reply(const OrderedJson& messages) {
    return !messages.empty() && messages.back().contains("role") && messages.back()["role"] == "assistant";
  }

  /// What `add_generation_prompt` appends after a user message. Empty if that message itself opens the reply.
  std::string generation_prompt(const OrderedJson& variables) const try {
    const auto question = OrderedJson::array({{{"role", "user"}, {"content", "Hello"}}});
    const std::string closed = template_.render(question, variables, {.add_generation_prompt = false});
    const std::string open = template_.render(question, variables, {});
    return open.starts_with(closed) ? open.substr(closed.size()) : "";
  } catch (const Error&) {
    return "";
  }

  jinja::ChatTemplate template_;
};

}  // namespace

std::string ChatEncoder::describe_answer(std::string_view schema) const {
  return fmt::format("Write your answer as JSON that follows this schema:\n{}", schema);
}

std::shared_ptr<const ChatEncoder> load_chat_encoder(
    const std::filesystem::path& model_path, std::string_view model_type,
    const std::optional<std::filesystem::path>& override_file) {
  if (auto chat_template = jinja::ChatTemplate::load(model_path, override_file)) {
    return std::make_shared<const TemplateEncoder>(std::move(*chat_template));
  }
  return deepseek::load_encoder(gguf::is_gguf(model_path) ? model_path.parent_path() : model_path,
                                model_type);
}

}  // namespace cleave::chat

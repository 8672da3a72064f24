#include "text/chat/chat_encoder.hpp"

#include <utility>

#include "text/chat/dsv4_encoder.hpp"

namespace cleave {
namespace {

class TemplateEncoder final : public ChatEncoder {
 public:
  explicit TemplateEncoder(ChatTemplate chat_template) : template_(std::move(chat_template)) {}

  std::string render(const OrderedJson& messages, const OrderedJson& variables,
                     const ChatOptions& options) const override {
    return template_.render(messages, variables, options);
  }

 private:
  ChatTemplate template_;
};

}  // namespace

std::shared_ptr<const ChatEncoder> load_chat_encoder(
    const std::filesystem::path& model_folder, std::string_view model_type,
    const std::optional<std::filesystem::path>& override_file) {
  if (auto chat_template = ChatTemplate::load(model_folder, override_file)) {
    return std::make_shared<const TemplateEncoder>(std::move(*chat_template));
  }
  return model_type == "deepseek_v4" ? dsv4::load_encoder(model_folder) : nullptr;
}

}  // namespace cleave

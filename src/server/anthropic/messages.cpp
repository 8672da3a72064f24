#include <optional>
#include <utility>

#include <nlohmann/json.hpp>

#include "server/anthropic/request.hpp"
#include "text/chat/call_arguments.hpp"

namespace cleave::anthropic {
namespace {

constexpr core::TextPart kText[] = {{"text", "text"}};
/// An agent's model may ask for an image or a file, which then stays in the conversation. A refusal would end
/// that.
constexpr core::TextPart kResultParts[] = {{"text", "text"}, {"image"}, {"document"}};

bool has_blocks(Fields& owner, std::string_view name) {
  const OrderedJson* content = owner.find(name);
  return content != nullptr && content->is_array();
}

void add_line(std::optional<std::string>& text, std::string line) {
  text = text ? std::move(*text) + '\n' + line : std::move(line);
}

/// Claude Code opens its system prompt with a line for Anthropic's billing. It differs between conversations,
/// so none would find the system prompt and the tools in the prefix cache.
std::string without_billing_line(std::string text) {
  if (!text.starts_with("x-anthropic-billing-header:")) return text;
  const std::size_t end = text.find('\n');
  return end == std::string::npos ? "" : text.substr(end + 1);
}

std::string read_input(Fields& call) {
  Fields input = call.required_object("input");
  const OrderedJson* invalid = input.find(kInvalidJson);
  const bool is_wrapped = invalid != nullptr && invalid->is_string() && input.json().size() == 1;
  return is_wrapped ? invalid->get<std::string>() : chat::template_json(input.json());
}

std::string read_thinking(Fields& block) {
  const std::string signature = block.string("signature").value_or("");
  const std::string_view omitted = core::reasoning_in(signature);
  return omitted.empty() ? block.string("thinking").value_or("") : std::string(omitted);
}

class MessageReader {
 public:
  MessageReader(DeferredTools deferred, core::ChatBuilder& chat)
      : deferred_(std::move(deferred)), chat_(chat) {}

  void read(Fields& message) {
    const std::string role = message.required_string("role");
    if (message.find("content") == nullptr) message.refuse("content", "a string or a list of blocks");
    if (role == "user") return read_user(message);
    end_user_turn();
    if (role == "assistant") return read_assistant(message);
    if (role != "system") message.refuse("role", R"("user", "assistant" or "system")");
    std::string text = core::read_text(message, "content", kText);
    if (!text.empty()) chat_.add_message("system", std::move(text));
  }

  /// Adjacent messages of the user are one turn, whose text follows its tool results.
  void end_user_turn() {
    if (auto text = std::exchange(user_text_, std::nullopt)) chat_.add_message("user", std::move(*text));
  }

 private:
  void read_user(Fields& message) {
    if (!has_blocks(message, "content") || !message.asks_for("content"))
      return add_line(user_text_, core::read_text(message, "content", kText));
    for (Fields& block : message.objects("content")) {
      if (block.string("type") == "tool_result") {
        read_result(block);
      } else {
        add_line(user_text_, core::read_text_part(block, kText));
      }
    }
  }

  void read_result(Fields& result) {
    // No chat template has a place for the flag.
    const char* label = result.boolean("is_error").value_or(false) ? "Error: " : "";
    chat_.add_result(result.required_string("tool_use_id"), label + read_result_text(result));
  }

  std::string read_result_text(Fields& result) {
    if (!has_blocks(result, "content")) return core::read_text(result, "content", kText);
    std::optional<std::string> text;
    for (Fields& block : result.objects("content")) {
      add_line(text, block.string("type") == "tool_reference" ? read_tool_reference(block, deferred_, chat_)
                                                              : core::read_text_part(block, kResultParts));
    }
    return std::move(text).value_or("");
  }

  void read_assistant(Fields& message) {
    if (!has_blocks(message, "content")) return chat_.add_answer(core::read_text(message, "content", kText));
    chat_.add_answer("");  // the turn exists even if it has no block
    for (Fields& block : message.objects("content")) {
      const std::string type = block.required_string("type");
      if (type == "text") {
        chat_.add_answer(block.required_string("text"));
      } else if (type == "thinking") {
        chat_.add_reasoning(read_thinking(block));
      } else if (type == "tool_use") {
        chat_.add_call(block.required_string("id"), block.required_string("name"), read_input(block));
      } else if (type != "redacted_thinking") {  // which only Anthropic can read
        block.refuse("type", R"("text", "thinking" or "tool_use")");
      }
    }
  }

  DeferredTools deferred_;
  core::ChatBuilder& chat_;
  std::optional<std::string> user_text_;
};

}  // namespace

void read_messages(Fields& fields, DeferredTools deferred, core::ChatBuilder& chat) {
  std::string system = without_billing_line(core::read_text(fields, "system", kText));
  if (!system.empty()) chat.add_message("system", std::move(system));
  std::vector<Fields> messages = fields.objects("messages", core::kMaxMessages);
  if (messages.empty()) fields.refuse("messages", "a list of one or more messages");
  MessageReader reader(std::move(deferred), chat);
  for (Fields& message : messages) reader.read(message);
  reader.end_user_turn();
}

}  // namespace cleave::anthropic

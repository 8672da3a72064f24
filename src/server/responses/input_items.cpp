#include <memory>
#include <ranges>
#include <utility>
#include <vector>

#include "base/byte_size.hpp"
#include "base/strings.hpp"
#include "server/core/block_writer.hpp"
#include "server/responses/request.hpp"

namespace cleave::responses {
namespace {

/// An agent's model may ask for an image or a file, which then stays in the conversation. A refusal would end
/// that.
constexpr core::TextPart kOutputParts[] = {
    {"input_text", "text"}, {"output_text", "text"}, {"input_image"}, {"input_file"}};
constexpr core::TextPart kReasoningParts[] = {
    {"reasoning_text", "text"}, {"summary_text", "text"}, {"text", "text"}};

/// Clients keep different parts of the item. Another server's `encrypted_content` has no text for us.
std::string read_reasoning_text(Fields& item) {
  std::string text(core::reasoning_in(item.string("encrypted_content").value_or("")));
  if (text.empty()) text = core::read_text(item, "content", kReasoningParts);
  if (text.empty()) text = core::read_text(item, "summary", kReasoningParts);
  return text;
}

Fields parse_stored(const std::string& json) { return Fields::parse(json, "a stored item"); }

class ItemReader {
 public:
  ItemReader(core::Service& service, const core::Call& call, core::ChatBuilder& chat, ToolTable& tools)
      : model_(service.model()),
        store_(service.responses()),
        call_(call),
        chat_(chat),
        tools_(tools),
        bytes_(std::ssize(call.body)) {}

  void read_turns_up_to(std::string id) {
    std::vector<std::shared_ptr<const core::StoredResponse>> turns;
    for (; !id.empty(); id = turns.back()->previous_id) turns.push_back(find_turn(id));
    for (const auto& turn : std::views::reverse(turns)) {
      read_input(parse_stored(turn->input));
      for (const std::string& item : turn->output) read_item(parse_stored(item));
    }
  }

  void read_input(Fields fields) {
    const OrderedJson* input = fields.find("input");
    if (input != nullptr && input->is_string()) return chat_.add_message("user", input->get<std::string>());
    if (input != nullptr && !input->is_array()) fields.refuse("input", "a string or a list of items");
    for (Fields& item : fields.objects("input", core::kMaxMessages)) read_item(resolved(std::move(item)));
  }

 private:
  static std::string type_of(Fields& item) {
    const bool is_reference = item.find("role") == nullptr && item.find("id") != nullptr;
    return item.string("type").value_or(is_reference ? "item_reference" : "message");
  }

  void read_item(Fields item) {
    const std::string type = type_of(item);
    if (type == "message") {
      read_message(item);
    } else if (type == "reasoning") {
      chat_.add_reasoning(read_reasoning_text(item));
    } else if (type == "function_call") {
      read_call(item, core::read_arguments(item));
    } else if (type == "custom_tool_call") {
      read_call(item, custom_arguments(item.required_string("input")));
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      chat_.add_result(item.string("call_id").value_or(""), core::read_text(item, "output", kOutputParts));
    } else if (type == "additional_tools") {
      read_tools(item, chat_, tools_);
    } else {
      item.refuse("type", "a message, reasoning, or the call or output of a function or a custom tool");
    }
  }

  void read_message(Fields& message) {
    const std::string role = core::read_role(message, model_);
    if (role == "tool") message.refuse("role", "system, developer, user or assistant");
    if (role != "assistant" && message.find("content") == nullptr)
      message.refuse("content", "a string or a list of text parts");
    std::string text = core::read_text(message, "content", core::kOpenAiTextParts);
    if (role == "assistant") return chat_.add_answer(text);
    chat_.add_message(role, std::move(text));
  }

  void read_call(Fields& call, std::string arguments) {
    chat_.add_call(call.required_string("call_id"), read_name_for_model(call), std::move(arguments));
  }

  /// The stored item that this one stands for, or else itself. Some clients keep only a reasoning item's id.
  Fields resolved(Fields item) {
    const std::string type = type_of(item);
    if (type == "reasoning" && read_reasoning_text(item).empty())
      return find_item(item.string("id").value_or("")).value_or(item);
    if (type != "item_reference") return item;
    const std::string id = item.required_string("id");
    if (std::optional<Fields> stored = find_item(id)) return *stored;
    throw core::invalid_parameter(
        item.path_of("id"), fmt::format("is {}, which is not stored; {}", core::quote(id), kWhyNotStored));
  }

  std::shared_ptr<const core::StoredResponse> find_turn(const std::string& id) {
    auto turn = store_.find(call_.client.value_or(""), id);
    if (!turn) {
      throw core::invalid_parameter(
          "previous_response_id",
          fmt::format("needs the response {}, which is not stored; {}", core::quote(id), kWhyNotStored),
          core::Fault::unknown_response);
    }
    count_bytes(turn->input);
    for (const std::string& item : turn->output) count_bytes(item);
    return turn;
  }

  /// An item's id is a prefix, its response's nonce and its index.
  std::optional<Fields> find_item(std::string_view id) {
    id.remove_prefix(id.find('_') + 1);
    const std::string response_id =
        std::string(kResponseIdPrefix).append(take_prefix(id, core::kNonceDigits));
    const auto response = store_.find(call_.client.value_or(""), response_id);
    const auto index = parse_number<std::size_t>(id);
    if (!response || !index || *index >= response->output.size()) return std::nullopt;
    count_bytes(response->output[*index]);
    return parse_stored(response->output[*index]);
  }

  /// What a request draws from the store counts as part of its body.
  void count_bytes(const std::string& json) {
    bytes_ += std::ssize(json);
    if (std::cmp_greater(bytes_, http::kMaxBodyBytes)) {
      throw core::invalid_parameter("input",
                                    "and the stored items that it follows or refers to take more than " +
                                        format_byte_size(http::kMaxBodyBytes));
    }
    call_.require_thread_for(bytes_);
  }

  const core::ServedModel& model_;
  core::ResponseStore& store_;
  const core::Call& call_;
  core::ChatBuilder& chat_;
  ToolTable& tools_;
  std::int64_t bytes_;
};

}  // namespace

void read_conversation(Fields& fields, core::Service& service, const core::Call& call,
                       core::ChatBuilder& chat, ToolTable& tools) {
  const std::string previous_id = fields.string("previous_response_id").value_or("");
  if (fields.find("input") == nullptr && previous_id.empty())
    fields.refuse("input", "a string or a list of items");
  ItemReader reader(service, call, chat, tools);
  reader.read_turns_up_to(previous_id);
  reader.read_input(fields);
}

}  // namespace cleave::responses

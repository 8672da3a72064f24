#include <algorithm>
#include <string>
#include <utility>

#include <nlohmann/json.hpp>

#include "server/core/chat_builder.hpp"
#include "server/core/common_fields.hpp"
#include "server/openai/request.hpp"

namespace cleave::openai {
namespace {

bool is_batch(const OrderedJson& prompt) {
  return prompt.is_array() && !prompt.empty() && !prompt.front().is_number();
}

const OrderedJson& require_prompt(Fields& fields) {
  refuse_thinking_fields(fields);
  if (fields.asks_for("tools")) throw unimplemented("tools", "they need 'messages' in place of 'prompt'");
  const OrderedJson* value = fields.find("prompt");
  if (value == nullptr) throw invalid_parameter("prompt", "is required");
  return *value;
}

bool read_add_special_tokens(Fields& fields) { return fields.boolean("add_special_tokens").value_or(true); }

Prompt encode(std::string text, const ServedModel& model, bool add_special_tokens, int max_tokens) {
  std::vector<TokenId> ids = core::blaming(
      "prompt", [&] { return model.require_tokenizer().encode(text, add_special_tokens, max_tokens); });
  return {.tokens = std::move(ids), .text = std::move(text)};
}

OrderedJson without_nulls(const OrderedJson& object) {
  OrderedJson kept = OrderedJson::object();
  auto& members = kept.get_ref<OrderedJson::object_t&>();
  for (const auto& member : object.get_ref<const OrderedJson::object_t&>()) {
    if (!member.second.is_null()) members.push_back(member);
  }
  return kept;
}

std::string read_content(Fields& message, std::string_view role, std::string_view between_parts = "\n") {
  const OrderedJson* content = message.find("content");
  const bool is_missing = content == nullptr || is_empty_string(*content);
  if (is_missing && role == "assistant") return message.string("refusal").value_or("");
  if (is_missing && role == "tool") return "";  // it returned nothing
  if (content != nullptr && content->is_string()) return content->get<std::string>();
  if (content == nullptr || !content->is_array())
    message.refuse("content", "a string or a list of text parts");
  std::string text;
  std::string_view separator;
  for (Fields& part : message.objects("content")) {
    if (role == "assistant" && is_reasoning_part(part)) continue;
    text.append(std::exchange(separator, between_parts))
        .append(core::read_text_part(part, core::kOpenAiTextParts));
  }
  return text;
}

OrderedJson read_call(Fields& call) {
  Fields function = read_function(call);
  return core::tool_call(call.string("id").value_or(""), function.required_string("name"),
                         core::read_arguments(function));
}

/// The message as templates expect it: its content one string, and no member null.
OrderedJson read_message(Fields& message, const ServedModel& model) {
  const std::string role = core::read_role(message, model);
  for (const std::string_view name : {"function_call", "audio"}) {
    if (message.asks_for(name)) throw unimplemented(message.path_of(name));
  }
  OrderedJson plain = without_nulls(message.json());
  plain["role"] = role;
  plain["content"] = read_content(message, role);
  message.string("tool_call_id");  // only to check its type
  plain.erase("tool_calls");
  for (Fields& call : message.objects("tool_calls")) {
    if (role != "assistant")
      throw invalid_parameter(message.path_of("tool_calls"), "is only for the assistant");
    plain["tool_calls"].push_back(read_call(call));
  }
  // Clients send either name, and templates read either.
  if (const auto reasoning = read_earlier_reasoning(message)) {
    plain["reasoning_content"] = *reasoning;
    plain["reasoning"] = *reasoning;
  }
  return plain;
}

/// Sets `prefix_param` if the last message asks to be continued, by DeepSeek's field or by Qwen's.
OrderedJson read_messages(Fields& fields, const ServedModel& model, std::string& prefix_param) {
  OrderedJson messages = OrderedJson::array();
  std::vector<Fields> given = fields.objects("messages", core::kMaxMessages);
  for (Fields& message : given) {
    messages.push_back(read_message(message, model));
    for (const std::string_view name : {"prefix", "partial"}) {
      if (!message.boolean(name).value_or(false)) continue;
      prefix_param = message.path_of(name);
      if (&message != &given.back() || messages.back()["role"] != "assistant")
        throw invalid_parameter(prefix_param, "is only for the last message, and only for the assistant's");
    }
  }
  if (messages.empty()) fields.refuse("messages", "a list of one or more messages");
  return messages;
}

/// The tools as templates expect them: as the client declared them, with no member null.
OrderedJson read_template_tools(Fields& fields) {
  OrderedJson list = OrderedJson::array();
  for (Fields& tool : fields.objects("tools")) {
    OrderedJson function = without_nulls(read_function(tool).json());
    // It says nothing, and the prompt is then the same as in the other APIs.
    if (function.contains("strict") && function["strict"] == false) function.erase("strict");
    list.push_back({{"type", "function"}, {"function", std::move(function)}});
  }
  return list;
}

OrderedJson read_template_variables(Fields& fields, const ServedModel& model) {
  OrderedJson variables = core::read_template_variables(fields);
  if (!fields.objects("documents").empty()) {
    if (model.chat_encoder && !model.template_capabilities.renders_documents)
      throw unimplemented("documents",
                          "this model's chat template does not read them, so put them in a message");
    variables["documents"] = *fields.find("documents");
  }
  read_thinking_fields(fields, model, variables);
  return variables;
}

jinja::ChatOptions read_chat_options(Fields& fields, const std::string& prefix_param,
                                     const OrderedJson& last) {
  const bool is_prefix = !prefix_param.empty();
  const std::string param = is_prefix ? prefix_param : "continue_final_message";
  const bool continues = fields.boolean("continue_final_message").value_or(is_prefix);
  const bool opens_turn = fields.boolean("add_generation_prompt").value_or(!continues);
  if (is_prefix && !continues)
    throw invalid_parameter(param, "is true, but 'continue_final_message' is false");
  if (continues && opens_turn)
    throw invalid_parameter(param, "and 'add_generation_prompt' cannot both be true");
  if (continues && last.contains("tool_calls"))
    throw invalid_parameter(param, "cannot continue a message with 'tool_calls'");
  return {.add_generation_prompt = opens_turn, .continue_final_message = continues};
}

}  // namespace

std::int64_t count_prompts(Fields& fields) {
  const OrderedJson* value = fields.find("prompt");
  return value != nullptr && is_batch(*value) ? std::ssize(*value) : 1;
}

void read_prompts(Fields& fields, core::CompletionRequest& request) {
  constexpr std::string_view kWanted = "a string, a list of token ids, or a list of either";
  const OrderedJson& value = require_prompt(fields);
  const bool add_special_tokens = read_add_special_tokens(fields);
  const auto read_one = [&](const OrderedJson& prompt) -> Prompt {
    if (prompt.is_string())
      return encode(prompt.get<std::string>(), *request.model, add_special_tokens,
                    request.max_counted_tokens());
    if (!prompt.is_array()) core::refuse_value("prompt", kWanted, prompt);
    return {.tokens = core::read_token_list(prompt, "prompt", request.engine_limits.vocab_size)};
  };
  if (!is_batch(value)) return request.add_prompt(read_one(value));
  for (const OrderedJson& prompt : value) request.add_prompt(read_one(prompt));
}

Prompt read_text_prompt(Fields& fields, const ServedModel& model) {
  const OrderedJson& value = require_prompt(fields);
  if (!value.is_string()) core::refuse_value("prompt", "a string", value);
  return encode(value.get<std::string>(), model, read_add_special_tokens(fields), core::kNoLimit);
}

std::optional<std::vector<TokenId>> read_prediction(Fields& fields, const core::CompletionRequest& request) {
  std::optional<Fields> prediction =
      fields.asks_for("prediction") ? fields.object("prediction") : std::nullopt;
  if (!prediction) return std::nullopt;
  if (prediction->string("type").value_or("content") != "content") prediction->refuse("type", "\"content\"");
  const auto [vocab_size, context] = request.engine_limits;
  const OrderedJson* content = prediction->find("content");
  if (content == nullptr || !(content->is_string() || content->is_array()))
    prediction->refuse("content", "a string, a list of text parts, or a list of token ids");

  std::vector<TokenId> tokens;
  if (content->is_array() && (content->empty() || content->front().is_number())) {
    tokens = core::read_token_list(*content, "prediction.content", vocab_size);
  } else {
    const std::string text = read_content(*prediction, /*role=*/"", /*between_parts=*/"");
    tokens = core::blaming("prediction.content", [&] {
      return request.model->require_tokenizer().encode(text, /*add_special_tokens=*/false, context);
    });
  }
  // It is only a hint, so what no reply could hold is dropped, and not refused.
  std::erase_if(tokens, [&](TokenId id) { return id >= request.engine_limits.vocab_size; });
  tokens.resize(std::min<std::size_t>(tokens.size(), context));
  return tokens;
}

chat::Chat read_chat(Fields& fields, const ServedModel& model, const ToolChoice& tools) {
  std::string prefix_param;
  chat::Chat chat;
  chat.messages = read_messages(fields, model, prefix_param);
  if (!tools.declared.empty()) chat.tools = read_template_tools(fields);
  chat.variables = read_template_variables(fields, model);
  chat.options = read_chat_options(fields, prefix_param, chat.messages.back());
  chat.add_special_tokens = fields.boolean("add_special_tokens").value_or(false);
  return chat;
}

}  // namespace cleave::openai

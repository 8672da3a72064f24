#include "server/prompt_fields.hpp"

#include <algorithm>
#include <string>

#include <nlohmann/json.hpp>

#include "server/api_error.hpp"

namespace cleave {
namespace {

constexpr const char* kEffort = "reasoning_effort";

ApiError unsupported_effort(std::string_view complaint) {
  return {400, fmt::format("'{}' {}", kEffort, complaint), kEffort, "unsupported_parameter"};
}

/// Blames `param` for whatever the tokenizer or the template refuses.
template <typename Build>
Prompt build_from(std::string_view param, const Build& build) {
  try {
    return build();
  } catch (const Error& error) {
    throw ApiError(400, error.what(), param);
  }
}

const OrderedJson& require(Fields& fields, std::string_view name) {
  const OrderedJson* value = fields.find(name);
  if (value == nullptr) throw invalid_parameter(name, "is required");
  return *value;
}

const OrderedJson& require_prompt(Fields& fields) {
  if (fields.asks_for(kEffort)) throw unsupported_effort("is not implemented for 'prompt'; send 'messages'");
  return require(fields, "prompt");
}

bool read_add_special_tokens(Fields& fields) { return fields.boolean("add_special_tokens").value_or(true); }

Prompt encode(const OrderedJson& text, const ServedModel& model, bool add_special_tokens) {
  return build_from("prompt",
                    [&] { return text_prompt(model, text.get<std::string>(), add_special_tokens); });
}

std::string read_string_member(const OrderedJson& object, const std::string& path, const char* name) {
  if (!object.is_object()) refuse_value(path, "an object", object);
  const std::string param = fmt::format("{}.{}", path, name);
  const auto member = object.find(name);
  if (member == object.end()) throw invalid_parameter(param, "is required");
  if (!member->is_string()) refuse_value(param, "a string", *member);
  return member->get<std::string>();
}

std::string read_role(const OrderedJson& message, const std::string& path, const ServedModel& model) {
  std::string role = read_string_member(message, path, "role");
  if (model.chat_encoder && std::ranges::count(model.chat_encoder->extra_roles(), role) > 0) return role;
  if (role == "developer") return "system";  // OpenAI's newer name, which few templates know
  if (role == "system" || role == "user" || role == "assistant") return role;
  if (role == "tool" || role == "function") {
    throw invalid_parameter(path + ".role", fmt::format("is \"{}\", but tools are not implemented", role));
  }
  refuse_value(path + ".role", "system, developer, user or assistant", role);
}

std::string read_content(const OrderedJson& content, const std::string& path) {
  if (content.is_string()) return content.get<std::string>();
  if (!content.is_array()) refuse_value(path, "a string or a list of text parts", content);
  std::string text;
  for (std::size_t i = 0; i < content.size(); ++i) {
    const std::string part_path = fmt::format("{}[{}]", path, i);
    const std::string type = read_string_member(content[i], part_path, "type");
    if (type != "text") refuse_value(part_path + ".type", "\"text\", as no other part is implemented", type);
    if (i > 0) text += '\n';
    text += read_string_member(content[i], part_path, "text");
  }
  return text;
}

/// The message as templates expect it: its content one string, and no member null.
OrderedJson read_message(const OrderedJson& message, const std::string& path, const ServedModel& model) {
  const std::string role = read_role(message, path, model);
  OrderedJson plain = {{"role", role}, {"content", nullptr}};
  for (const auto& [key, value] : message.get_ref<const OrderedJson::object_t&>()) {
    if (key == "role" || value.is_null()) continue;
    if (key != "tool_calls" && key != "function_call" && key != "audio") {
      plain[key] = value;
    } else if (!value.empty()) {
      throw invalid_parameter(fmt::format("{}.{}", path, key), "is not implemented");
    }
  }
  OrderedJson& content = plain["content"];
  content = content.is_null() && role == "assistant" ? "" : read_content(content, path + ".content");
  return plain;
}

OrderedJson read_messages(Fields& fields, const ServedModel& model) {
  const OrderedJson& list = require(fields, "messages");
  if (!list.is_array() || list.empty()) refuse_value("messages", "a list of one or more messages", list);
  OrderedJson messages = OrderedJson::array();
  for (const OrderedJson& message : list) {
    messages.push_back(read_message(message, fmt::format("messages[{}]", messages.size()), model));
  }
  return messages;
}

OrderedJson read_template_variables(Fields& fields, const ServedModel& model) {
  const OrderedJson* given = fields.find("chat_template_kwargs");
  OrderedJson variables = given == nullptr ? OrderedJson::object() : *given;
  if (!variables.is_object()) refuse_value("chat_template_kwargs", "an object", variables);
  if (fields.asks_for(kEffort)) {
    const std::string effort = fields.string(kEffort).value_or("");
    if (const auto complaint = effort_complaint(model, effort)) throw unsupported_effort(*complaint);
    variables[kEffort] = effort;
  }
  return variables;
}

ChatOptions read_chat_options(Fields& fields) {
  const bool continues = fields.boolean("continue_final_message").value_or(false);
  const bool opens_turn = fields.boolean("add_generation_prompt").value_or(!continues);
  if (continues && opens_turn) {
    throw invalid_parameter("continue_final_message", "and 'add_generation_prompt' cannot both be true");
  }
  return {.add_generation_prompt = opens_turn, .continue_final_message = continues};
}

}  // namespace

std::vector<Prompt> read_prompts(Fields& fields, const ServedModel& model, int vocab_size) {
  constexpr std::string_view kWanted = "a string, a list of token ids, or a list of either";
  const OrderedJson& value = require_prompt(fields);
  const bool add_special_tokens = read_add_special_tokens(fields);
  const auto read_one = [&](const OrderedJson& prompt) -> Prompt {
    if (prompt.is_string()) return encode(prompt, model, add_special_tokens);
    if (!prompt.is_array()) refuse_value("prompt", kWanted, prompt);
    return {.tokens = read_token_list(prompt, "prompt", vocab_size)};
  };
  std::vector<Prompt> prompts;
  if (value.is_array() && !value.empty() && !value.front().is_number()) {
    for (const OrderedJson& prompt : value) prompts.push_back(read_one(prompt));
  } else {
    prompts.push_back(read_one(value));
  }
  return prompts;
}

Prompt read_text_prompt(Fields& fields, const ServedModel& model) {
  const OrderedJson& value = require_prompt(fields);
  if (!value.is_string()) refuse_value("prompt", "a string", value);
  return encode(value, model, read_add_special_tokens(fields));
}

Prompt read_chat_prompt(Fields& fields, const ServedModel& model) {
  const OrderedJson messages = read_messages(fields, model);
  const OrderedJson variables = read_template_variables(fields, model);
  const ChatOptions options = read_chat_options(fields);
  const bool add_special_tokens = fields.boolean("add_special_tokens").value_or(false);
  return build_from("messages",
                    [&] { return chat_prompt(model, messages, variables, options, add_special_tokens); });
}

}  // namespace cleave

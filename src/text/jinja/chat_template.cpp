#include "text/jinja/chat_template.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/file.hpp"
#include "text/jinja/continuation.hpp"
#include "text/jinja/from_json.hpp"
#include "text/jinja/model_files.hpp"
#include "text/jinja/render/renderer.hpp"
#include "text/jinja/syntax/lexer.hpp"
#include "text/jinja/syntax/parser.hpp"

namespace cleave::jinja {
namespace {

std::optional<Body> parse_template(const std::optional<TemplateSource>& source) {
  if (!source) return std::nullopt;
  try {
    return parse(source->text);
  } catch (const Error& error) {
    throw Error("the chat template in {}, {}; mend it, or give another with --chat-template",
                source->file.string(), error.what());
  }
}

TemplateSources read_override(const std::filesystem::path& file) {
  // Read before the nested braces: if their initializer throws, g++ 12 cleans up wrongly.
  std::string text = read_text_file(file);
  return {TemplateSource{file, std::move(text)}};
}

void add_phrases(const std::optional<TemplateSource>& source, std::vector<std::string>& phrases) {
  if (!source) return;
  bool is_attribute = false;
  for (const Token& token : tokenize(source->text)) {
    if (is_attribute || token.kind == TokenKind::text || token.kind == TokenKind::string)
      phrases.push_back(token.text);
    is_attribute = token.kind == TokenKind::symbol && token.text == ".";
  }
}

void add_request_variables(const Value& requested, Dict& variables) {
  if (requested.is(Kind::none)) return;
  if (!requested.is(Kind::dict)) throw Error("the chat template's variables must be an object");
  for (const auto& [name, value] : requested.as_dict()) {
    if (name == "messages" || name == "add_generation_prompt") {
      throw Error("'{}' is a field of the request, not a variable for the chat template", name.as_string());
    }
    variables.set(name, value);
  }
}

}  // namespace

void ChatOptions::check() const {
  if (continue_final_message && add_generation_prompt) {
    throw Error("continue_final_message needs add_generation_prompt to be false");
  }
}

struct ChatTemplate::Contents {
  std::optional<Body> default_template;
  std::optional<Body> tool_use;
  Dict default_variables;
  TemplateSources sources;

  std::string render(const Dict& variables) const {
    const bool has_tools = !variables.get("tools").is(Kind::none);
    const std::optional<Body>& body = has_tools && tool_use ? tool_use : default_template;
    if (!body) throw Error("the model has a chat template only for tools; give another with --chat-template");
    try {
      return jinja::render(*body, variables);
    } catch (const Error& error) {
      throw Error("chat template, {}", error.what());
    }
  }
};

ChatTemplate::ChatTemplate(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

std::optional<ChatTemplate> ChatTemplate::load(const std::filesystem::path& model_path,
                                               const std::optional<std::filesystem::path>& override_file) {
  const TemplateSources sources = override_file ? read_override(*override_file) : find_templates(model_path);
  if (!sources.default_template && !sources.tool_use) return std::nullopt;
  Dict variables = read_special_tokens(model_path);
  variables.set("tools", Value::none());
  variables.set("documents", Value::none());
  return ChatTemplate(std::make_shared<const Contents>(Contents{parse_template(sources.default_template),
                                                                parse_template(sources.tool_use),
                                                                std::move(variables), sources}));
}

std::string ChatTemplate::render(const OrderedJson& messages, const OrderedJson& variables,
                                 const ChatOptions& options) const {
  options.check();
  const Value conversation = from_json(messages);
  if (!conversation.is(Kind::list)) throw Error("messages must be an array");
  std::optional<Continuation> continuation;
  if (options.continue_final_message) continuation.emplace(conversation);

  Dict all_variables = contents_->default_variables;
  add_request_variables(from_json(variables), all_variables);
  all_variables.set("messages", continuation ? continuation->marked_messages() : conversation);
  all_variables.set("add_generation_prompt", options.add_generation_prompt);
  const std::string prompt = contents_->render(all_variables);
  return continuation ? continuation->cut(prompt) : prompt;
}

std::vector<std::string> ChatTemplate::phrases() const {
  std::vector<std::string> phrases;
  add_phrases(contents_->sources.default_template, phrases);
  add_phrases(contents_->sources.tool_use, phrases);
  for (const auto& [name, value] : contents_->default_variables) {
    if (value.is_string()) phrases.push_back(value.as_string());
  }
  return phrases;
}

std::filesystem::path ChatTemplate::file(bool has_tools) const {
  const auto& [default_template, tool_use] = contents_->sources;
  const std::optional<TemplateSource>& source = has_tools && tool_use ? tool_use : default_template;
  return source ? source->file : std::filesystem::path();
}

}  // namespace cleave::jinja

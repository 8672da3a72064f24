#include "text/jinja/model_files.hpp"

#include "base/error.hpp"
#include "base/file.hpp"
#include "text/jinja/from_json.hpp"

namespace cleave::jinja {
namespace {

std::optional<TemplateSource> read_optional_template(const std::filesystem::path& file) {
  if (!is_listed(file)) return std::nullopt;
  return TemplateSource{file, read_text_file(file)};
}

/// `chat_template` is one template, a list of {name, template} objects, or a map from names to templates.
Dict templates_by_name(const Value& entry) {
  if (entry.is(Kind::dict)) return entry.as_dict();
  Dict templates;
  if (entry.is(Kind::list)) {
    for (const Value& item : entry.as_items()) {
      templates.set(item.as_dict().get("name"), item.as_dict().get("template", Value::none()));
    }
  } else {
    templates.set("default", entry);
  }
  return templates;
}

TemplateSources read_embedded_templates(const std::filesystem::path& file) {
  const Value entry = read_optional_dict(file).get("chat_template", Value::none());
  if (entry.is(Kind::none)) return {};
  try {
    const Dict templates = templates_by_name(entry);
    const auto pick = [&](std::string_view name) -> std::optional<TemplateSource> {
      const Value* text = templates.find(name);
      if (text == nullptr) return std::nullopt;
      return TemplateSource{file, text->as_string()};
    };
    return {pick("default"), pick("tool_use")};
  } catch (const Error& error) {
    throw Error("{} has a malformed chat_template: {}", file.string(), error.what());
  }
}

void merge_tokens(const Dict& entries, Dict& tokens) {
  for (const auto& [name, token] : entries) {
    if (name.as_string().ends_with("_token")) {
      tokens.set(name, token.is(Kind::dict) ? token.as_dict().get("content") : token);
    } else if (name == "extra_special_tokens" && token.is(Kind::dict)) {
      merge_tokens(token.as_dict(), tokens);
    }
  }
}

}  // namespace

TemplateSources find_templates(const std::filesystem::path& model_folder) {
  TemplateSources sources{read_optional_template(model_folder / "chat_template.jinja"),
                          read_optional_template(model_folder / "additional_chat_templates/tool_use.jinja")};
  for (const char* name : {"tokenizer_config.json", "chat_template.json"}) {
    if (!sources.default_template && !sources.tool_use)
      sources = read_embedded_templates(model_folder / name);
  }
  return sources;
}

Dict read_special_tokens(const std::filesystem::path& model_folder) {
  const Dict config = read_optional_dict(model_folder / "tokenizer_config.json");
  const Dict token_map = read_optional_dict(model_folder / "special_tokens_map.json");
  // special_tokens_map.json overrides tokenizer_config.json only if that predates `added_tokens_decoder`.
  const bool is_old_config = config.find("added_tokens_decoder") == nullptr;
  Dict merged;
  merge_tokens(is_old_config ? config : token_map, merged);
  merge_tokens(is_old_config ? token_map : config, merged);
  Dict tokens;
  for (const auto& [name, token] : merged) {
    if (token.is_string()) tokens.set(name, token);
  }
  return tokens;
}

}  // namespace cleave::jinja

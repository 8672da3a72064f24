#include "text/jinja/model_files.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/utf8.hpp"
#include "gguf/file_set.hpp"
#include "gguf/tokens.hpp"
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

TemplateSources read_gguf_templates(const std::filesystem::path& file) {
  const gguf::FileSet files(file);
  const auto pick = [&](std::string_view key) -> std::optional<TemplateSource> {
    const auto text = files.metadata().find<std::string_view>(key);
    if (!text) return std::nullopt;
    return TemplateSource{file, replace_invalid_utf8(*text)};
  };
  return {pick("tokenizer.chat_template"), pick("tokenizer.chat_template.tool_use")};
}

Dict read_gguf_special_tokens(const std::filesystem::path& file) {
  // transformers' name for each role, and GGUF's, which misspells the last.
  constexpr std::pair<const char*, const char*> kRoles[] = {
      {"bos_token", "bos"},     {"eos_token", "eos"},   {"unk_token", "unknown"},
      {"pad_token", "padding"}, {"mask_token", "mask"}, {"sep_token", "seperator"}};
  const gguf::FileSet files(file);
  if (!gguf::Tokens::are_in(files.metadata())) return {};
  const gguf::Tokens tokens(files.metadata());
  Dict texts;
  for (const auto& [name, role] : kRoles) {
    if (const auto id = tokens.with_role(role))
      texts.set(name, replace_invalid_utf8(tokens.by_id()[*id].text));
  }
  return texts;
}

}  // namespace

TemplateSources find_templates(const std::filesystem::path& model_path) {
  if (gguf::is_gguf(model_path)) return read_gguf_templates(model_path);
  TemplateSources sources{read_optional_template(model_path / "chat_template.jinja"),
                          read_optional_template(model_path / "additional_chat_templates/tool_use.jinja")};
  for (const char* name : {"tokenizer_config.json", "chat_template.json"}) {
    if (!sources.default_template && !sources.tool_use) sources = read_embedded_templates(model_path / name);
  }
  return sources;
}

Dict read_special_tokens(const std::filesystem::path& model_path) {
  if (gguf::is_gguf(model_path)) return read_gguf_special_tokens(model_path);
  const Dict config = read_optional_dict(model_path / "tokenizer_config.json");
  const Dict token_map = read_optional_dict(model_path / "special_tokens_map.json");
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

#include "server/model_folder.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "checkpoint/config.hpp"

namespace cleave::server {
namespace {

constexpr std::string_view kTokenizer = R"({
  "added_tokens": [{"id": 0, "content": "<s>", "special": true, "normalized": false},
                   {"id": 1, "content": "</s>", "special": true, "normalized": false}],
  "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
  "post_processor": {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
    "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
    {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "byte_fallback": true, "merges": [],
            "vocab": {"<s>": 0, "</s>": 1, "▁": 258, "DEF": 259, "HI": 260}}})";

constexpr std::string_view kTemplate =
    "{{ bos_token }}{{ banner }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}";

}  // namespace

std::vector<TokenId> byte_tokens(std::string_view bytes) {
  std::vector<TokenId> ids;
  for (const char byte : bytes) ids.push_back(byte_token(byte));
  return ids;
}

ModelFolder::ModelFolder() {
  Json tokenizer = parse_json(kTokenizer, "the tokenizer");
  for (int byte = 0; byte < 256; ++byte) {
    tokenizer["model"]["vocab"][fmt::format("<0x{:02X}>", byte)] = byte_token(byte);
  }
  write("tokenizer.json", tokenizer.dump());
  write("tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": {"content": "</s>"}})");
  write("chat_template.jinja", kTemplate);
}

core::ServedModel ModelFolder::load(std::string_view config, bool tokenizer_required) const {
  write("config.json", config);
  return core::load_served_model("tiny", path(), checkpoint::Config::read(path(), "").json(), std::nullopt,
                                 tokenizer_required);
}

core::ServedModel ModelFolder::load_without_template(std::string_view model_type) const {
  remove("chat_template.jinja");
  return load(Json{{"model_type", model_type}}.dump());
}

}  // namespace cleave::server

#include "server/core/served_model.hpp"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "server/core/api_error.hpp"
#include "server/core/sampling_fields.hpp"

namespace cleave::core {
namespace {

namespace fs = std::filesystem;

void add_eos_ids(const Json& config, const fs::path& file, std::vector<TokenId>& stop_tokens) {
  const auto ids = config.find("eos_token_id");
  if (ids == config.end()) return;
  for (const Json& id : *ids) {  // a lone number is a range of one, and null of none
    if (ids->is_object() || !id.is_number_integer() || id.get<double>() > kNoLimit) {
      throw Error("{}: 'eos_token_id' must be a token id or a list of them", file.string());
    }
    // Some checkpoints write -1 for none.
    if (id.get<double>() >= 0) stop_tokens.push_back(id.get<TokenId>());
  }
}

std::optional<std::string> read_eos_token(const fs::path& folder) {
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    const fs::path file = folder / name;
    if (!is_listed(file)) continue;
    Json config = read_json_object(file);
    Json& entry = config["eos_token"];
    if (entry.is_null()) continue;
    const Json& text = entry.is_object() ? entry["content"] : entry;
    if (!text.is_string()) throw Error("{}: 'eos_token' must be the text of a token", file.string());
    return text.get<std::string>();
  }
  return std::nullopt;
}

std::string model_type(const Json& config) {
  const auto type = config.find("model_type");
  return type != config.end() && type->is_string() ? type->get<std::string>() : "";
}

void read_defaults(const fs::path& file, ServedModel& model) {
  Fields fields = Fields::parse(read_text_file(file), file.string());
  try {
    model.sampling_defaults = read_sampling_options(fields, {});
    model.max_new_tokens = fields.integer("max_new_tokens", 1);
  } catch (const ApiError& error) {
    throw Error("{}: {}", file.string(), error.what());
  }
}

}  // namespace

ServedModel load_served_model(std::string name, const fs::path& folder, const Json& config,
                              const std::optional<fs::path>& chat_template_file, bool tokenizer_required) {
  ServedModel model{.name = std::move(name)};
  std::vector<TokenId>& stops = model.stop_tokens;
  add_eos_ids(config, folder / "config.json", stops);

  if (const fs::path file = folder / "generation_config.json"; is_listed(file)) {
    add_eos_ids(read_json_object(file), file, stops);
    read_defaults(file, model);
  }
  if (tokenizer_required || tokenizer::Tokenizer::is_in(folder)) {
    const tokenizer::Tokenizer& tokenizer = model.tokenizer.emplace(tokenizer::Tokenizer::load(folder));
    const auto text = read_eos_token(folder);
    if (const auto id = text ? tokenizer.find(*text) : std::nullopt) stops.push_back(*id);
  }
  model.chat_encoder = chat::load_chat_encoder(folder, model_type(config), chat_template_file);
  if (model.chat_encoder) model.template_capabilities = chat::probe_capabilities(*model.chat_encoder);
  if (model.chat_encoder && model.tokenizer)
    model.chat_tokenizer.emplace(*model.tokenizer,
                                 chat::fixed_phrases(*model.chat_encoder, model.template_capabilities));

  std::ranges::sort(stops);
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
  return model;
}

std::vector<TokenId> ServedModel::stop_tokens_below(int vocab_size) const {
  std::vector<TokenId> ids = stop_tokens;
  std::erase_if(ids, [&](TokenId id) { return id >= vocab_size; });
  return ids;
}

const tokenizer::Tokenizer& ServedModel::require_tokenizer() const {
  if (!tokenizer) {
    throw Error(
        "the folder of {} has no tokenizer.json or tiktoken.model, so it takes only prompts of token ids",
        name);
  }
  return *tokenizer;
}

const chat::ChatEncoder& ServedModel::require_chat_encoder() const {
  if (!chat_encoder) throw Error("{} has no chat template; give it one with --chat-template FILE", name);
  return *chat_encoder;
}

const tokenizer::ChatTokenizer& ServedModel::require_chat_tokenizer() const {
  if (!chat_tokenizer) throw Error("{} needs both a tokenizer and a chat template to chat", name);
  return *chat_tokenizer;
}

}  // namespace cleave::core

#include "server/core/served_model.hpp"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "gguf/file_set.hpp"
#include "gguf/tokens.hpp"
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

/// `text` is a generation_config.json.
void read_defaults(std::string_view text, const std::string& origin, ServedModel& model) {
  Fields fields = Fields::parse(text, origin);
  try {
    model.sampling_defaults = read_sampling_options(fields, {});
    model.max_new_tokens = fields.integer("max_new_tokens", 1);
  } catch (const ApiError& error) {
    throw Error("{}: {}", origin, error.what());
  }
}

/// Adds the stop tokens and the sampling defaults of a folder.
void read_generation_files(const fs::path& folder, const Json& config, ServedModel& model) {
  add_eos_ids(config, folder / "config.json", model.stop_tokens);
  if (const fs::path file = folder / "generation_config.json"; is_listed(file)) {
    add_eos_ids(read_json_object(file), file, model.stop_tokens);
    read_defaults(read_text_file(file), file.string(), model);
  }
  if (!model.tokenizer) return;
  const auto text = read_eos_token(folder);
  if (const auto id = text ? model.tokenizer->find(*text) : std::nullopt) model.stop_tokens.push_back(*id);
}

/// The same for a GGUF file, whose converter has copied generation_config.json to `general.sampling`.
void read_generation_keys(const fs::path& file, const Json& config, ServedModel& model) {
  constexpr std::pair<const char*, const char*> kNumbers[] = {{"temp", "temperature"},
                                                              {"top_p", "top_p"},
                                                              {"min_p", "min_p"},
                                                              {"penalty_repeat", "repetition_penalty"}};
  const gguf::Metadata metadata = gguf::FileSet(file).metadata();
  if (model.tokenizer) model.stop_tokens = gguf::Tokens(metadata).end_of_generation();
  add_eos_ids(config, file, model.stop_tokens);
  Json defaults = Json::object();
  for (const auto& [key, name] : kNumbers) {
    if (const auto value = metadata.find<double>(fmt::format("general.sampling.{}", key)))
      defaults[name] = *value;
  }
  if (const auto top_k = metadata.find<int>("general.sampling.top_k")) defaults["top_k"] = *top_k;
  read_defaults(defaults.dump(), "general.sampling in " + file.string(), model);
}

}  // namespace

ServedModel load_served_model(std::string name, const fs::path& path, const Json& config,
                              const std::optional<fs::path>& chat_template_file, bool tokenizer_required) {
  ServedModel model{.name = std::move(name)};
  if (tokenizer_required || tokenizer::Tokenizer::is_in(path))
    model.tokenizer = tokenizer::Tokenizer::load(path);
  if (gguf::is_gguf(path)) {
    read_generation_keys(path, config, model);
  } else {
    read_generation_files(path, config, model);
  }
  model.chat_encoder = chat::load_chat_encoder(path, model_type(config), chat_template_file);
  if (model.chat_encoder) model.template_capabilities = chat::probe_capabilities(*model.chat_encoder);
  if (model.chat_encoder && model.tokenizer)
    model.chat_tokenizer.emplace(*model.tokenizer,
                                 chat::fixed_phrases(*model.chat_encoder, model.template_capabilities));

  std::vector<TokenId>& stops = model.stop_tokens;
  std::ranges::sort(stops);
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
  return model;
}

bool ServedModel::has_name(std::string_view wanted) const {
  return wanted == name || std::ranges::count(aliases, wanted) > 0;
}

std::vector<TokenId> ServedModel::stop_tokens_below(int vocab_size) const {
  std::vector<TokenId> ids = stop_tokens;
  std::erase_if(ids, [&](TokenId id) { return id >= vocab_size; });
  return ids;
}

const tokenizer::Tokenizer& ServedModel::require_tokenizer() const {
  if (!tokenizer) {
    throw Error(
        "{} has no tokenizer.json, tiktoken.model or GGUF vocabulary, so it takes only prompts of token ids",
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

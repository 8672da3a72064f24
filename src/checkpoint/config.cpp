#include "checkpoint/config.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include <nlohmann/json.hpp>

#include "checkpoint/gguf/key_translator.hpp"
#include "checkpoint/quantization_config.hpp"

namespace cleave::checkpoint {
namespace {

void merge(Json& values, const Json& overrides) {
  if (!values.is_object() || !overrides.is_object()) {
    values = overrides;
    return;
  }
  for (const auto& [key, value] : overrides.items()) merge(values[key], value);
}

/// A multimodal model keeps its language model's config in `text_config`. Of the wrapper, only what it says
/// of the whole checkpoint is kept.
Json unwrap_text_config(Json wrapper) {
  if (!wrapper.contains("text_config") || !wrapper["text_config"].is_object()) return wrapper;
  Json text = std::move(wrapper["text_config"]);
  for (const char* key : {"architectures", "model_type", "quantization_config", "tie_word_embeddings"}) {
    if (!wrapper[key].is_null()) text[key] = wrapper[key];
  }
  for (const char* key : {"bos_token_id", "dtype", "eos_token_id", "torch_dtype"}) {
    if (!wrapper[key].is_null() && text[key].is_null()) text[key] = wrapper[key];
  }
  return text;
}

bool is_int(const Json& value) {
  return value.is_number_integer() && std::abs(value.get<double>()) <= std::numeric_limits<int>::max();
}

}  // namespace

std::filesystem::path Config::path_in(const std::filesystem::path& model) {
  return gguf::is_gguf(model) ? model : model / "config.json";
}

Config Config::read(const std::filesystem::path& model, std::string_view overrides) {
  const std::filesystem::path path = path_in(model);
  Json values = path == model ? read_gguf_config(path) : unwrap_text_config(read_json_object(path));
  if (path != model) add_model_opt_file(model, values);
  if (overrides.empty()) return {std::move(values), path.string()};
  Json changes = parse_json(overrides, "--hf-overrides");
  if (!changes.is_object()) throw Error("--hf-overrides must be a JSON object");
  if (const auto text = changes.find("text_config"); text != changes.end() && text->is_object()) {
    merge(values, *text);
    changes.erase(text);
  }
  merge(values, changes);
  return {std::move(values), path.string() + " with --hf-overrides"};
}

Config::Config(Json values, std::string origin)
    : values_(std::make_shared<const Json>(std::move(values))), origin_(std::move(origin)) {}

const Json* Config::find(const std::string& key) const {
  read_keys_.insert(key);
  const auto found = values_->find(key);
  return found == values_->end() || found->is_null() ? nullptr : &*found;
}

bool Config::is_null(const std::string& key) const { return !has(key) && values_->contains(key); }

int Config::size(const std::string& key, int fallback) const {
  constexpr int kLargest = 1 << 24;
  const double value = number(key, fallback);
  if (has(key) && (value < 1 || value > kLargest || value != std::floor(value))) {
    throw error(key, fmt::format("it must be a whole number from 1 to {}", kLargest));
  }
  return static_cast<int>(value);
}

double Config::positive(const std::string& key, std::optional<double> fallback) const {
  const double value = number(key, fallback.value_or(0));
  if (value <= 0 && (has(key) || !fallback)) throw error(key, "it must be a number above zero");
  return value;
}

double Config::number(const std::string& key, double fallback) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_number()) throw error(key, "it must be a number");
  return value != nullptr ? value->get<double>() : fallback;
}

bool Config::flag(const std::string& key, bool fallback) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_boolean()) throw error(key, "it must be true or false");
  return value != nullptr ? value->get<bool>() : fallback;
}

std::string Config::text(const std::string& key, const std::string& fallback) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_string()) throw error(key, "it must be a string");
  return value != nullptr ? value->get<std::string>() : fallback;
}

std::vector<int> Config::integers(const std::string& key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_int)) {
    throw error(key, "it must be a list of whole numbers below 2^31");
  }
  return value->get<std::vector<int>>();
}

std::vector<std::string> Config::texts(const std::string& key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), std::mem_fn(&Json::is_string))) {
    throw error(key, "it must be a list of strings");
  }
  return value->get<std::vector<std::string>>();
}

Config Config::section(const std::string& key) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) throw error(key, "it must be an object");
  Config inner(value != nullptr ? *value : Json::object(), origin_);
  inner.section_prefix_ = section_prefix_ + key + ".";
  return inner;
}

std::vector<std::string> Config::unread_keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : values_->items()) {
    if (!value.is_null() && !read_keys_.contains(key)) keys.push_back(key);
  }
  return keys;
}

void Config::refuse(const std::string& key, std::string_view neutral) const {
  const Json* value = find(key);
  if (value != nullptr && *value != parse_json(neutral, "a neutral value")) {
    throw error(key, "Cleave does not implement that for this model");
  }
}

Error Config::error(const std::string& key, std::string_view complaint) const {
  const Json* value = find(key);
  return Error("{}: {}{} is {:.200}, but {}", origin_, section_prefix_, key,
               value != nullptr ? value->dump() : "not set", complaint);
}

}  // namespace cleave::checkpoint

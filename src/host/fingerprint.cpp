#include "host/fingerprint.hpp"

#include <algorithm>
#include <optional>

#include <nlohmann/json.hpp>

namespace cleave::host {
namespace {

using Values = std::map<std::string, std::string>;

Values values_of(const checkpoint::Config& config) {
  Values values;
  for (const auto& [key, value] : config.json().items()) {
    const bool is_export_metadata = key.starts_with('_') || key == "transformers_version";
    if (!is_export_metadata) values[key] = value.dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  return values;
}

struct Difference {
  std::string key;
  std::string first;
  std::string second;
};

std::optional<Difference> find_difference(const Values& first, const Values& second) {
  const auto value_in = [](const Values& values, const std::string& key) {
    return values.contains(key) ? values.at(key) : "absent";
  };
  for (const Values* values : {&first, &second}) {
    for (const auto& [key, value] : *values) {
      if (value_in(first, key) != value_in(second, key))
        return Difference{key, value_in(first, key), value_in(second, key)};
    }
  }
  return std::nullopt;
}

}  // namespace

protocol::Fingerprint take_fingerprint(const checkpoint::Config& config) { return {values_of(config)}; }

protocol::Fingerprint take_fingerprint(const checkpoint::Config& config,
                                       const checkpoint::Checkpoint& checkpoint) {
  constexpr std::size_t kMaxTensors = 1024;
  protocol::Fingerprint fingerprint{values_of(config)};
  const std::vector<std::string> names = checkpoint.stored_names();
  const std::size_t count = std::min(names.size(), kMaxTensors);
  for (std::size_t i = 0; i < count; ++i) {
    const std::string& name = names[i * names.size() / count];
    fingerprint.weights[name] = checkpoint.digest(name);
  }
  return fingerprint;
}

void check_fingerprint(const protocol::Fingerprint& theirs, const protocol::ModelSource& model,
                       const checkpoint::Checkpoint* checkpoint) {
  if (const std::optional<Difference> difference = find_difference(model.config_values, theirs.config)) {
    throw Error(
        "the model's fingerprint differs: {} in the config is {:.80} at the front end, and {:.80} at the "
        "joining host",
        difference->key, difference->first, difference->second);
  }
  if (checkpoint == nullptr) return;
  for (const auto& [name, digest] : theirs.weights) {
    if (!checkpoint->contains(name) || checkpoint->digest(name) != digest)
      throw Error("the model's fingerprint differs: the joining host's tensor {:.200} is not the front end's",
                  name);
  }
}

void pin_files(protocol::ModelSource& model, const checkpoint::Config& config) {
  model.config_values = values_of(config);
  model.shard_stamps = model.stamp_shards();
}

checkpoint::Config read_pinned_config(const protocol::ModelSource& model) {
  checkpoint::Config config = model.read_config();
  if (const std::optional<Difference> difference = find_difference(model.config_values, values_of(config))) {
    throw Error(
        "{} has changed since the cluster started: {} was {:.80}, and is {:.80}; put it back, or start the "
        "cluster again",
        checkpoint::Config::path_in(model.path).string(), difference->key, difference->first,
        difference->second);
  }
  return config;
}

}  // namespace cleave::host

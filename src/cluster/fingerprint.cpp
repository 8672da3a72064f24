#include "cluster/fingerprint.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

namespace cleave {
namespace {

using Values = std::map<std::string, std::string>;

Values values_of(const Config& config) {
  Values values;
  for (const auto& [key, value] : config.json().items()) {
    const bool tells_of_the_copy = key.starts_with('_') || key == "transformers_version";
    if (!tells_of_the_copy) values[key] = value.dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  return values;
}

void check_config(const Values& theirs, const Values& ours) {
  const auto value_in = [](const Values& values, const std::string& key) {
    return values.contains(key) ? values.at(key) : "absent";
  };
  for (const Values* values : {&ours, &theirs}) {
    for (const auto& [key, value] : *values) {
      if (value_in(ours, key) == value_in(theirs, key)) continue;
      throw Error(
          "the model's fingerprint differs: {} in config.json is {:.80} at the front end, and {:.80} at the "
          "joining host",
          key, value_in(ours, key), value_in(theirs, key));
    }
  }
}

}  // namespace

protocol::Fingerprint take_fingerprint(const Config& config) { return {values_of(config)}; }

protocol::Fingerprint take_fingerprint(const Config& config, const Checkpoint& checkpoint) {
  constexpr std::size_t kMostTensors = 1024;
  protocol::Fingerprint fingerprint{values_of(config)};
  const std::vector<std::string> names = checkpoint.stored_names();
  const std::size_t count = std::min(names.size(), kMostTensors);
  for (std::size_t i = 0; i < count; ++i) {
    const std::string& name = names[i * names.size() / count];
    fingerprint.weights[name] = checkpoint.digest(name);
  }
  return fingerprint;
}

void check_fingerprint(const protocol::Fingerprint& theirs, const Config& config,
                       const Checkpoint& checkpoint) {
  check_config(theirs.config, values_of(config));
  for (const auto& [name, digest] : theirs.weights) {
    if (!checkpoint.contains(name) || checkpoint.digest(name) != digest)
      throw Error("the model's fingerprint differs: the joining host's tensor {:.200} is not the front end's",
                  name);
  }
}

}  // namespace cleave

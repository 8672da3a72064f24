#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "checkpoint/config.hpp"
#include "checkpoint/gguf/architecture.hpp"

namespace cleave::checkpoint {

/// Builds a config.json from the keys of a GGUF's architecture, and keeps track of those that it has not
/// used.
struct KeyTranslator {
  static constexpr std::string_view kRequired = "required";

  struct Key {
    const char* in_gguf;
    const char* in_config;
    /// llama.cpp's default, as JSON. If it is empty, the config's key is left out.
    std::string_view fallback = kRequired;
  };

  explicit KeyTranslator(const gguf::FileSet& source);

  /// A list with the same value for every layer becomes that value.
  void copy(std::initializer_list<Key> names, Json& to) const;
  void copy(std::initializer_list<Key> names) { copy(names, config); }
  /// Of a key that is required.
  int size(const char* key) const;
  /// Turns a list of flags or counts for each layer into one of names, if there is such a key.
  void copy_layer_kinds(Key key, const char* if_zero, const char* otherwise);
  /// Whether any layer has a tensor of this name.
  bool has_tensor(std::string_view name) const;
  /// Refuses the unused keys that are known to change the maths. The others join the config, so that they are
  /// reported with its own unknown keys.
  Json finish();

  const gguf::FileSet& files;
  GgufOutline outline;
  Config keys;  // without the architecture's prefix
  Json config = Json::object();
};

/// The config.json of the model that a GGUF was converted from, as far as its header shows it.
Json read_gguf_config(const std::filesystem::path& file);

}  // namespace cleave::checkpoint

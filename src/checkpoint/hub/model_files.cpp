#include "checkpoint/hub/model_files.hpp"

#include <algorithm>
#include <iterator>
#include <set>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/json.hpp"
#include "checkpoint/hub/names.hpp"

namespace cleave::hub {
namespace {

std::vector<std::string> missing_shards(const CachedRepo& cached, const std::string& commit,
                                        const char* index) {
  try {
    std::vector<std::string> shards = shard_names(cached.snapshot(commit) / index);
    std::erase_if(shards, [&](const std::string& shard) { return cached.has(commit, shard); });
    return shards;
  } catch (const Error&) {
    // A broken index must not prevent downloading the commit that fixes it.
    return {fmt::format("a valid {}", index)};
  }
}

/// The file to report as missing when a snapshot has neither weights nor an index: the first that may exist.
std::string likely_weights(const CachedRepo& cached, const std::string& commit) {
  for (const WeightLayout& layout : kWeightLayouts) {
    for (const char* file : {layout.single_file, layout.shard_index}) {
      if (!cached.is_known_absent(commit, file)) return file;
    }
  }
  return kWeightLayouts.front().single_file;
}

std::vector<std::string> missing_weights(const CachedRepo& cached, const std::string& commit,
                                         bool defers_shards) {
  for (const auto& [single_file, shard_index] : kWeightLayouts) {
    if (cached.has(commit, single_file) || (defers_shards && cached.has(commit, shard_index))) return {};
    if (cached.has(commit, shard_index)) return missing_shards(cached, commit, shard_index);
  }
  return {likely_weights(cached, commit)};
}

}  // namespace

std::vector<std::string> shard_names(const std::filesystem::path& index) {
  const Json document = read_json_object(index);
  const auto map = document.find("weight_map");
  if (map == document.end() || !map->is_object() || map->empty()) {
    throw Error("{} names no shards under \"weight_map\"; try another --revision", index.string());
  }
  std::set<std::string> names;
  for (const Json& entry : *map) {
    const auto* name = entry.get_ptr<const std::string*>();
    if (name == nullptr || !is_contained_path(*name)) {
      throw Error("{} names the shard {:.200}, which is not a file inside the model; try another --revision",
                  index.string(), entry.dump());
    }
    names.insert(*name);
  }
  return {names.begin(), names.end()};
}

std::vector<std::string> missing_files(const CachedRepo& cached, const std::string& commit, bool need_weights,
                                       bool defers_shards) {
  std::vector<std::string> missing;
  if (!cached.has(commit, kConfigFile)) missing.emplace_back(kConfigFile);
  if (!need_weights) return missing;
  // Other tools fill the cache without .no_exist markers, so only files that most models have are required.
  const char* vocabulary = cached.has(commit, "tiktoken.model") ? "tiktoken.model" : "tokenizer.json";
  for (const char* file : {vocabulary, "tokenizer_config.json"}) {
    if (!cached.has(commit, file) && !cached.is_known_absent(commit, file)) missing.emplace_back(file);
  }
  std::ranges::move(missing_weights(cached, commit, defers_shards), std::back_inserter(missing));
  return missing;
}

}  // namespace cleave::hub

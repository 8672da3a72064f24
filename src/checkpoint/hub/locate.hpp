#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace cleave::hub {

struct ModelLocation {
  /// The model as the user named it, or the quick-start model's name on the hub.
  std::string name;
  /// A folder, or the first file of a GGUF model. It is absolute, and files may be links. Unless the weights
  /// are needed, GGUF files may end after their headers.
  std::filesystem::path path;
  bool lacks_shards = false;  // see `defers_shards`
};

struct LocateOptions {
  /// A branch, tag or commit on the hub. A folder has no revisions.
  std::string revision = "main";
  bool need_weights = true;
  bool only_config = false;  // skips the tokenizer too; requires `need_weights` to be false
  /// Called with the rest of the model before its weights are downloaded. It may throw to prevent that.
  std::function<void(const std::filesystem::path&)> before_weights;
  /// Leaves the shards of a model that has several, or the parts of a GGUF set, to `download_shard`.
  bool defers_shards = false;
};

/// Resolves `model`, a local folder or GGUF file, or a repo id with an optional ":TAG". For a repo id, it
/// downloads what the cache lacks.
ModelLocation locate_model(const std::string& model, const LocateOptions& options);

/// Where the cache keeps a shard of the hub's `model`. `shard` is its path within a location that
/// `lacks_shards`, which for GGUF is that of its header.
std::filesystem::path path_of_shard(const std::string& model, const std::filesystem::path& shard);
/// Returns the same path, after downloading the shard if the cache lacks it.
std::filesystem::path download_shard(const std::string& model, const std::filesystem::path& shard);

/// The model to serve when the user names none.
ModelLocation locate_quick_start_model(const LocateOptions& options);

}  // namespace cleave::hub

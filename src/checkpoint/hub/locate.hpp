#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace cleave::hub {

struct ModelLocation {
  /// The model as the user named it, or the quick-start model's name on the hub.
  std::string name;
  /// Absolute. Its files may be links.
  std::filesystem::path folder;
};

struct LocateOptions {
  /// A branch, tag or commit on the hub. A folder has no revisions.
  std::string revision = "main";
  bool need_weights = true;
  bool only_config = false;  // skips the tokenizer too; requires `need_weights` to be false
  /// Called with the folder before the weights are downloaded. It may throw to prevent the download.
  std::function<void(const std::filesystem::path&)> before_weights;
};

/// Resolves `model`, a local folder or a repo id. For a repo id, it downloads what the cache lacks.
ModelLocation locate_model(const std::string& model, const LocateOptions& options);

/// The model to serve when the user names none.
ModelLocation locate_quick_start_model(const LocateOptions& options);

}  // namespace cleave::hub

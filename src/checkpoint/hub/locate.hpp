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
  bool only_config = false;  // not even the tokenizer; goes without `need_weights`
  /// Sees the folder when it lacks only weights, and may throw to spare their download.
  std::function<void(const std::filesystem::path&)> before_weights;
};

/// Finds `model`, a folder or a Hugging Face name, and downloads whatever the hub cache lacks of the latter.
ModelLocation locate_model(const std::string& model, const LocateOptions& options);

/// The model to serve when the user names none.
ModelLocation locate_quick_start_model(const LocateOptions& options);

}  // namespace cleave::hub

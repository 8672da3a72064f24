#include "checkpoint/hub/locate.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "base/file.hpp"
#include "base/log.hpp"
#include "checkpoint/hub/errors.hpp"
#include "checkpoint/hub/names.hpp"
#include "checkpoint/hub/settings.hpp"
#include "checkpoint/hub/snapshot.hpp"

namespace cleave {
namespace {

namespace fs = std::filesystem;

constexpr const char* kQuickStartModel = "ibm-granite/granite-3.1-1b-a400m-instruct";
constexpr const char* kSpareQuickStartModel = "HuggingFaceTB/SmolLM2-135M-Instruct";

bool is_named_like_a_file(std::string_view model) {
  constexpr std::array kEndings = {".safetensors", ".gguf", ".bin", ".json"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return model.ends_with(ending); });
}

/// Nothing if `model` can only be a name on the hub.
std::optional<fs::path> local_folder(const std::string& model) {
  const fs::path path = hub::expand_home(model);
  std::error_code failure;
  const fs::file_status status = fs::status(path, failure);
  if (fs::is_directory(status)) return fs::absolute(path);
  if (fs::exists(status)) {
    throw Error("{} is a file; name the folder that holds config.json and the safetensors files", model);
  }
  if (is_listed(path)) {
    throw Error("{} is a link to {}, which does not exist", model, fs::read_symlink(path, failure).string());
  }
  if (hub::is_repo_name(model) && !is_named_like_a_file(model)) return std::nullopt;
  throw Error("cannot find the model '{}': {}; name a folder, or a Hugging Face model as owner/name", model,
              failure.message());
}

void check_revision(const std::string& revision) {
  if (!hub::is_contained_path(revision)) {
    throw Error("--revision '{}' is not the name of a branch, tag or commit", revision);
  }
}

}  // namespace

ModelLocation locate_model(const std::string& model, const LocateOptions& options) {
  if (const auto folder = local_folder(model)) {
    if (options.revision != LocateOptions{}.revision) {
      log::warning("--revision has no effect, as {} is a folder", model);
    }
    return {model, *folder};
  }
  check_revision(options.revision);
  return {model, hub::obtain_snapshot(hub::settings_from_environment(), model, options)};
}

ModelLocation locate_quick_start_model(const LocateOptions& options) {
  check_revision(options.revision);
  const hub::Settings settings = hub::settings_from_environment();
  const auto announce_spare = [](const Error& error) {
    log::warning("using the smaller {} as the quick-start model: {}", kSpareQuickStartModel, error.what());
  };
  try {
    return {kQuickStartModel, hub::obtain_snapshot(settings, kQuickStartModel, options)};
  } catch (const hub::Refused& error) {
    announce_spare(error);
    return {kSpareQuickStartModel, hub::obtain_snapshot(settings, kSpareQuickStartModel, options)};
  } catch (const hub::Unreachable& error) {
    const auto spare = hub::cached_snapshot(settings, kSpareQuickStartModel, options);
    if (!spare) throw;
    announce_spare(error);
    return {kSpareQuickStartModel, *spare};
  }
}

}  // namespace cleave

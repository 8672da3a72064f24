#include "checkpoint/hub/locate.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "base/file.hpp"
#include "base/log.hpp"
#include "checkpoint/hub/cached_model.hpp"
#include "checkpoint/hub/errors.hpp"
#include "checkpoint/hub/gguf_files.hpp"
#include "checkpoint/hub/model_files.hpp"
#include "checkpoint/hub/names.hpp"
#include "checkpoint/hub/settings.hpp"
#include "checkpoint/hub/snapshot.hpp"
#include "gguf/file_names.hpp"

namespace cleave::hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kQuickStartModel = "ibm-granite/granite-3.1-1b-a400m-instruct";
constexpr const char* kFallbackQuickStartModel = "HuggingFaceTB/SmolLM2-135M-Instruct";

bool is_named_like_a_file(std::string_view model) {
  constexpr std::array kEndings = {".safetensors", ".gguf", ".bin", ".json"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return model.ends_with(ending); });
}

/// The folder itself, or the one GGUF model that it holds.
fs::path model_in_folder(const std::string& model, const fs::path& folder) {
  FileNames files = files_in(folder, /*depth=*/0);
  if (gguf_models(files).empty())
    files = files_in(folder, /*depth=*/1);  // a split set often has its own folder
  if (has_only_gguf(files)) {
    const FileNames models = gguf_models(files);
    if (models.size() == 1) return folder / models.front();
    throw Error("{} holds {} GGUF models; name one of them: {}", model, models.size(), name_some(models, 40));
  }
  if (!is_listed(folder / kConfigFile) && is_listed(folder / "snapshots")) {
    throw Error("{} is a folder of the hub's cache; name the model as owner/name, or a folder in {}", model,
                (folder / "snapshots").string());
  }
  return folder;
}

/// The owner/name in the address of a model's page, such as https://host/owner/name/tree/main.
std::string name_in_url(const std::string& url) {
  const fs::path address = url.substr(0, url.find_first_of("?#"));
  const std::vector<fs::path> parts(address.begin(), address.end());
  const std::string name = parts.size() < 4 ? "" : (parts[2] / parts[3]).string();
  return is_repo_id(name) ? name : "owner/name";
}

/// A sentence to append to a "not found" error, if the form of the name suggests the cause.
std::string advice_on_name(const std::string& model) {
  if (is_repo_id(model) && !is_named_like_a_file(model) && model.find('/') == std::string::npos) {
    return fmt::format(". Names on the hub have an owner, as {} has", kQuickStartModel);
  }
  return "";
}

/// Nothing if `model` can only be a name on the hub.
std::optional<fs::path> local_model(const std::string& model) {
  const fs::path path = expand_home(model);
  std::error_code failure;
  const fs::file_status status = fs::status(path, failure);
  if (fs::is_directory(status)) return fs::absolute(model_in_folder(model, path));
  if (is_web_url(model)) throw Error("MODEL is a web address; name the model as {}", name_in_url(model));
  if (fs::exists(status)) {
    if (gguf::is_gguf(path)) return fs::absolute(gguf::first_part_name(path.string()));
    throw Error(
        "{} is a file, but not GGUF; name the folder that holds config.json and the safetensors files",
        model);
  }
  if (is_listed(path)) {
    throw Error("{} is a link to {}, which does not exist", model, fs::read_symlink(path, failure).string());
  }
  if (parse_model_name(model) && !is_named_like_a_file(model)) return std::nullopt;
  throw Error(
      "cannot find the model '{}': {}; name a folder, a GGUF file, or a Hugging Face model as owner/name{}",
      model, failure.message(), advice_on_name(model));
}

std::string repo_of(const std::string& model) { return parse_model_name(model).value_or(ModelName()).repo; }

void check_revision(const std::string& revision) {
  if (!is_contained_path(revision)) {
    throw Error("--revision '{}' is not the name of a branch, tag or commit", revision);
  }
}

}  // namespace

ModelLocation locate_model(const std::string& model, const LocateOptions& options) {
  if (const auto path = local_model(model)) {
    if (options.revision != LocateOptions{}.revision) {
      log::warning("--revision has no effect, as {} is a {}", model,
                   fs::is_directory(expand_home(model)) ? "folder" : "file");
    }
    return {model, *path};
  }
  check_revision(options.revision);
  try {
    const Settings settings = settings_from_environment();
    const ModelName name = parse_model_name(model).value_or(ModelName());
    ModelLocation location{model, snapshot_download(settings, name, options)};
    if (options.defers_shards && options.need_weights) {
      const std::string commit = CachedRepo(settings.cache, name.repo).parse_path(location.path).first;
      location.lacks_shards = !cached_model(settings, name, {commit});
    }
    return location;
  } catch (const Refused& error) {
    throw Error("{}{}", error.what(), advice_on_name(model));
  }
}

fs::path path_of_shard(const std::string& model, const fs::path& shard) {
  const CachedRepo cached(settings_from_environment().cache, repo_of(model));
  const auto [commit, file] = cached.parse_path(shard);
  return cached.snapshot(commit) / file;
}

fs::path download_shard(const std::string& model, const fs::path& shard) {
  fs::path path = path_of_shard(model, shard);
  if (!size_of(path)) download_file(settings_from_environment(), repo_of(model), path);
  return path;
}

ModelLocation locate_quick_start_model(const LocateOptions& options) {
  check_revision(options.revision);
  const Settings settings = settings_from_environment();
  const auto announce_fallback = [](const Error& error) {
    log::warning("using the smaller {} as the quick-start model: {}", kFallbackQuickStartModel, error.what());
  };
  try {
    return {kQuickStartModel, snapshot_download(settings, {kQuickStartModel}, options)};
  } catch (const Refused& error) {
    announce_fallback(error);
    return {kFallbackQuickStartModel, snapshot_download(settings, {kFallbackQuickStartModel}, options)};
  } catch (const Unreachable& error) {
    const auto fallback = cached_model(settings, {kFallbackQuickStartModel}, options);
    if (!fallback) throw;
    announce_fallback(error);
    return {kFallbackQuickStartModel, *fallback};
  }
}

}  // namespace cleave::hub

#include "checkpoint/hub/snapshot.hpp"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "base/byte_size.hpp"
#include "base/log.hpp"
#include "checkpoint/hub/cached_model.hpp"
#include "checkpoint/hub/download.hpp"
#include "checkpoint/hub/errors.hpp"
#include "checkpoint/hub/gguf_files.hpp"
#include "checkpoint/hub/gguf_headers.hpp"
#include "checkpoint/hub/model_files.hpp"
#include "checkpoint/hub/remote_repo.hpp"
#include "checkpoint/hub/retry.hpp"
#include "gguf/file_set.hpp"

namespace cleave::hub {
namespace {

namespace fs = std::filesystem;

FileNames names_in(const Listing& listing) {
  FileNames names;
  for (const auto& [name, size] : listing) names.push_back(name);
  return names;
}

/// Updates the cached snapshot of one revision from the hub.
class SnapshotUpdate {
 public:
  /// With a cached copy to fall back on, only the download of weights is worth a long wait.
  SnapshotUpdate(const Settings& settings, const ModelName& name, LocateOptions options, bool has_copy)
      : remote_(settings, name.repo),
        cached_(settings.cache, name.repo),
        name_(name.repo),
        tag_(name.tag),
        options_(std::move(options)),
        show_progress_(settings.show_progress),
        retry_budget_{kBriefWait, has_copy ? kBriefWait : kLongWait},
        first_retry_budget_(has_copy ? RetryBudget{} : retry_budget_) {}

  fs::path run() {
    const std::optional<RemoteFile> config = tag_.empty() ? resolve_revision(kConfigFile) : std::nullopt;
    if (!config) return update_gguf();
    start_at(*config);
    return listing_ && has_only_gguf(names_in(*listing_)) ? update_gguf() : update_safetensors();
  }

  /// Whether the hub has shown that the cached `copy` lacks a file, or has one of the wrong size.
  bool found_incomplete(const fs::path& copy) const {
    return copy == model_path_ && !std::ranges::all_of(needed_, [&](const auto& file) {
             return is_cached_with_size(file.first, file.second);
           });
  }

 private:
  fs::path update_safetensors() {
    model_path_ = cached_.snapshot(commit_);
    for (const char* file : kQuantizationFiles) queue(file);
    if (!options_.only_config) {
      for (const char* file : kTextFiles) queue(file);
    }
    // The config comes last, so that an interrupted download does not pass for a whole one.
    queue_required(kConfigFile);
    download_queued(retry_budget_);
    if (options_.need_weights) {
      queue_weights();
      download_weights(model_path_);
    }
    if (options_.only_config) warn_of_oversized_weights([&] { queue_weights(); });
    update_ref(cached_, options_.revision, commit_);
    return model_path_;
  }

  fs::path update_gguf() {
    const FileNames files = list_gguf_repo();
    const std::optional<std::string> first = choose_gguf(files, tag_);
    if (!first) {
      throw Refused("{} has no GGUF file with the tag {}; it has {}", name_, tag_,
                    gguf_models(files).empty() ? "none at all" : name_some(gguf_models(files), 40));
    }
    if (commit_.empty()) start_at(required(resolve_revision(*first), *first));
    if (has_only_gguf(files)) cached_.mark_gguf_only(commit_);
    model_path_ = cached_.snapshot(commit_) / *first;
    const FileNames parts = gguf::part_names(*first);
    for (const std::string& part : parts) queue_required(part);
    if (!queued_.empty()) {
      fs::path headers = fetch_headers(parts);
      if (options_.only_config) warn_of_oversized_weights([] {});
      if (!options_.need_weights) return headers;
      const bool lacks_parts = parts.size() > 1 && defer_shards();
      download_weights(headers);
      if (lacks_parts) return headers;
    }
    update_ref(cached_, options_.revision, commit_);
    return model_path_;
  }

  /// Only the list of files says what a tag means, or that a repository without a config has GGUF files.
  FileNames list_gguf_repo() {
    if (!listing_)
      listing_ = with_retries(first_retry_budget_, [&] { return remote_.list(options_.revision); });
    FileNames files = names_in(listing_.value_or(Listing()));
    if (tag_.empty() ? has_only_gguf(files) : listing_.has_value()) return files;
    throw Refused(
        "'{}' is no folder here, and the hub has no such model with {} at revision '{}'; check the name, "
        "and for a private model set HF_TOKEN",
        name_, tag_.empty() ? fmt::format("a {} or GGUF files", kConfigFile) : "a list of files",
        options_.revision);
  }

  /// Returns the path of the first.
  fs::path fetch_headers(const FileNames& parts) {
    const fs::path folder = cached_.headers(commit_);
    for (const std::string& part : parts) {
      if (size_of(folder / part)) continue;
      const auto file = with_retries(retry_budget_, [&] { return file_metadata(part); });
      fetch_gguf_header(remote_, cached_, required(file, part), retry_budget_);
    }
    return gguf::FileSet(folder / parts.front()).files().front()->path();  // which checks that they are a set
  }

  /// The file at the revision that was asked for, or nothing if there is none.
  std::optional<RemoteFile> resolve_revision(const std::string& file) {
    try {
      return with_retries(first_retry_budget_,
                          [&] { return remote_.file_metadata(options_.revision, file); });
    } catch (const NotFound&) {
      return std::nullopt;  // A mirror reports a missing file this way.
    } catch (const Refused& error) {
      // The hub answers a wrong name without a token with a 401, and the name may be a mistyped path.
      throw Refused("'{}' is no folder here, and {}", name_, error.what());
    }
  }

  /// Later requests name the file's commit, so that a push in the meantime cannot mix two versions.
  void start_at(const RemoteFile& file) {
    commit_ = file.commit;
    known_file_ = file.name;
    update_ref(cached_, options_.revision, commit_);
    try {
      list_files();
    } catch (const Unreachable&) {
      listing_.reset();  // At this point the listing only saves requests.
    }
  }

  void list_files() {
    listing_ = remote_.list(commit_);
    if (listing_ && !listing_->contains(known_file_)) listing_.reset();
  }

  bool is_cached_with_size(const std::string& name, std::int64_t size) const {
    return size_of(cached_.snapshot(commit_) / name) == size;
  }

  /// Nothing if the commit has no such file, according to EntryNotFound or to the listing.
  std::optional<RemoteFile> file_metadata(const std::string& name) {
    try {
      return remote_.file_metadata(commit_, name);
    } catch (const NotFound&) {
      if (!listing_) list_files();
      if (!listing_) {
        throw Unreachable(
            "a bare HTTP 404 for {} does not tell whether the model has that file; a mirror or proxy "
            "must pass on the header X-Error-Code, or the hub's list of files",
            name);
      }
      if (!listing_->contains(name)) return std::nullopt;
      needed_[name] = listing_->at(name);
      throw TransientError("HTTP 404 came for {}, which is in the hub's list of files", name);
    }
  }

  /// Queues a file for download unless it is cached. False if the commit has no such file.
  bool queue(const std::string& name) {
    if (listing_ && listing_->contains(name)) {
      needed_[name] = listing_->at(name);
      if (is_cached_with_size(name, needed_[name])) return true;
    }
    auto file = with_retries(retry_budget_, [&] { return file_metadata(name); });
    const bool is_cached = cached_.has(commit_, name);
    if (!file) {
      if (!is_cached) cached_.mark_absent(commit_, name);
      return is_cached;
    }
    needed_[name] = file->size;
    if (is_cached_with_size(name, file->size)) return true;
    if (is_cached) log::warning("the cached {} does not have the hub's size; fetching it again", name);
    queued_.push_back(std::move(*file));
    return true;
  }

  Refused lack_of(const std::string& name) const {
    return Refused("{} lacks its file {} on the hub; try another --revision", name_, name);
  }

  RemoteFile required(const std::optional<RemoteFile>& file, const std::string& name) const {
    if (!file) throw lack_of(name);
    return *file;
  }

  void queue_required(const std::string& name) {
    if (!queue(name)) throw lack_of(name);
  }

  void download_queued(RetryBudget retry_budget) {
    download(remote_, cached_, std::exchange(queued_, {}), {retry_budget, show_progress_});
  }

  /// `preview` is the model without its weights.
  void download_weights(const fs::path& preview) {
    if (queued_.empty()) return;
    refuse_oversized(cached_, queued_);
    if (options_.before_weights) options_.before_weights(preview);
    std::int64_t bytes = 0;
    for (const RemoteFile& file : queued_) bytes += file.size;
    log::info("downloading the weights of {} ({}) into {}", name_, format_byte_size(bytes),
              cached_.blobs().parent_path().string());
    download_queued({kLongWait, kLongWait});
  }

  /// Only a warning: a plan is still valid, as the user can download such weights with another tool.
  void warn_of_oversized_weights(const std::function<void()>& queue_them) {
    const auto is_oversized = [](const auto& file) { return file.second > kMaxHttpFileBytes; };
    if (!listing_ || std::ranges::none_of(*listing_, is_oversized)) return;
    try {
      queue_them();
      refuse_oversized(cached_, queued_);
    } catch (const Error& error) {
      log::warning("{}", error.what());
    }
  }

  void queue_weights() {
    for (const WeightLayout& layout : kWeightLayouts) {
      if (queue(layout.single_file) || queue_shards(layout.shard_index)) return;
    }
    const WeightLayout& usual = kWeightLayouts.front();
    throw Refused("{} has neither {} nor {}; choose a version of the model in safetensors or GGUF format",
                  name_, usual.single_file, usual.shard_index);
  }

  /// False if the commit has no such index.
  bool queue_shards(const char* index) {
    if (!queue(index)) return false;
    download_queued(retry_budget_);
    for (const std::string& shard : shard_names(cached_.snapshot(commit_) / index)) queue_required(shard);
    defer_shards();
    return true;
  }

  /// Takes them off the queue if the options say so, except to replace a damaged one. Returns whether it has.
  bool defer_shards() {
    const auto is_missing = [this](const RemoteFile& file) { return !cached_.has(commit_, file.name); };
    if (options_.defers_shards) refuse_oversized(cached_, queued_);
    return options_.defers_shards && std::erase_if(queued_, is_missing) > 0;
  }

  RemoteRepo remote_;
  CachedRepo cached_;
  std::string name_;
  std::string tag_;
  LocateOptions options_;
  bool show_progress_;
  RetryBudget retry_budget_;        // for the requests before the weights' download
  RetryBudget first_retry_budget_;  // for those that find the commit
  std::string commit_;
  std::string known_file_;  // the commit has it, so a listing that lacks it is discarded
  fs::path model_path_;
  std::optional<Listing> listing_;
  Listing needed_;  // the files asked for so far that the commit is known to have
  std::vector<RemoteFile> queued_;
};

}  // namespace

fs::path snapshot_download(const Settings& settings, const ModelName& name, const LocateOptions& options) {
  const auto copy = cached_model(settings, name, options);
  if (settings.offline) {
    if (copy) return *copy;
    throw Unreachable("{}; unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE to download it",
                      describe_missing_files(settings, name, options));
  }
  SnapshotUpdate update(settings, name, options, copy.has_value());
  try {
    return update.run();
  } catch (const Error& error) {
    if (copy && !update.found_incomplete(*copy)) {
      log::warning("using the cached copy of {}, as it cannot be brought up to date: {}", name.repo,
                   error.what());
      return *copy;
    }
    if (dynamic_cast<const Unreachable*>(&error) == nullptr) throw;
    throw Unreachable("{}, and it cannot be downloaded now: {}; run again when the hub can be reached",
                      describe_missing_files(settings, name, options), error.what());
  }
}

void download_file(const Settings& settings, const std::string& repo, const fs::path& path) {
  const CachedRepo cached(settings.cache, repo);
  const std::pair<std::string, std::string> place = cached.parse_path(path);
  if (settings.offline)
    throw Unreachable("{} is missing; unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE to download it",
                      path.string());
  RemoteRepo remote(settings, repo);
  const RetryBudget retry_budget{kLongWait, kLongWait};
  const auto file =
      with_retries(retry_budget, [&] { return remote.file_metadata(place.first, place.second); });
  if (!file) throw Refused("{} lacks its file {} on the hub; try another --revision", repo, place.second);
  log::info("downloading {} of {} ({})", file->name, repo, format_byte_size(file->size));
  download(remote, cached, {&*file, 1}, {retry_budget, settings.show_progress});
}

}  // namespace cleave::hub

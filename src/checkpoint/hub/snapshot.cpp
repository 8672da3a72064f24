#include "checkpoint/hub/snapshot.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/byte_size.hpp"
#include "base/log.hpp"
#include "checkpoint/hub/cached_repo.hpp"
#include "checkpoint/hub/download.hpp"
#include "checkpoint/hub/errors.hpp"
#include "checkpoint/hub/model_files.hpp"
#include "checkpoint/hub/remote_repo.hpp"
#include "checkpoint/hub/retry.hpp"

namespace cleave::hub {
namespace {

namespace fs = std::filesystem;

/// Updates the cached snapshot of one revision from the hub.
class SnapshotUpdate {
 public:
  /// With a cached copy to fall back on, only the download of weights is worth a long wait.
  SnapshotUpdate(const Settings& settings, const std::string& name, LocateOptions options, bool has_copy)
      : remote_(settings, name),
        cached_(settings.cache, name),
        name_(name),
        options_(std::move(options)),
        show_progress_(settings.show_progress),
        has_copy_(has_copy),
        retry_budget_{kBriefWait, has_copy ? kBriefWait : kLongWait} {}

  fs::path run() {
    commit_ = resolve_revision();
    update_ref();
    try {
      list_files();
    } catch (const Unreachable&) {
      listing_.reset();  // At this point the listing only saves requests.
    }
    for (const char* file : kQuantizationFiles) queue(file);
    if (!options_.only_config) {
      for (const char* file : kTextFiles) queue(file);
    }
    // The config comes last, so that an interrupted download does not pass for a whole one.
    queue_required(kConfigFile);
    download_queued(retry_budget_);
    if (options_.need_weights) download_weights();
    if (options_.only_config) warn_of_oversized_weights();
    update_ref();
    return cached_.snapshot(commit_);
  }

  /// Whether the hub has shown that `snapshot` lacks a file, or has one of the wrong size.
  bool found_incomplete(const fs::path& snapshot) const {
    return snapshot == cached_.snapshot(commit_) && !std::ranges::all_of(needed_, [&](const auto& file) {
             return is_cached_with_size(file.first, file.second);
           });
  }

 private:
  /// Later requests name the commit, so that a push in the meantime cannot mix two versions.
  std::string resolve_revision() {
    std::optional<RemoteFile> config;
    try {
      config = with_retries(has_copy_ ? RetryBudget{} : retry_budget_,
                            [&] { return remote_.file_metadata(options_.revision, kConfigFile); });
    } catch (const NotFound&) {
      config.reset();  // A mirror reports a missing file this way.
    } catch (const Refused& error) {
      // The hub answers a wrong name without a token with a 401, and the name may be a mistyped path.
      throw Refused("'{}' is no folder here, and {}", name_, error.what());
    }
    if (config) return config->commit;
    throw Refused(
        "'{}' is no folder here, and the hub has no such model with a {} at revision '{}'; check the name, "
        "and for a private model set HF_TOKEN",
        name_, kConfigFile, options_.revision);
  }

  /// The config is known to exist, so a listing that lacks it is discarded.
  void list_files() {
    listing_ = remote_.list(commit_);
    if (listing_ && !listing_->contains(kConfigFile)) listing_.reset();
  }

  /// Offline runs resolve the ref, so it is never moved from a complete snapshot to an incomplete one.
  void update_ref() const {
    const auto is_complete = [&](const std::string& commit) {
      return missing_files(cached_, commit, true).empty();
    };
    const auto old = cached_.commit_of(options_.revision);
    if (old == commit_) return;
    if (!old || !is_complete(*old) || is_complete(commit_)) cached_.write_ref(options_.revision, commit_);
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

  void queue_required(const std::string& name) {
    if (!queue(name)) throw Refused("{} lacks its file {} on the hub; try another --revision", name_, name);
  }

  void download_queued(RetryBudget retry_budget) {
    download(remote_, cached_, std::exchange(queued_, {}), {retry_budget, show_progress_});
  }

  void download_weights() {
    queue_weights();
    if (queued_.empty()) return;
    refuse_oversized(cached_, queued_);
    if (options_.before_weights) options_.before_weights(cached_.snapshot(commit_));
    std::int64_t bytes = 0;
    for (const RemoteFile& file : queued_) bytes += file.size;
    log::info("downloading the weights of {} ({}) into {}", name_, format_byte_size(bytes),
              cached_.blobs().parent_path().string());
    download_queued({kLongWait, kLongWait});
  }

  /// Only a warning: a plan is still valid, as the user can download such weights with another tool.
  void warn_of_oversized_weights() {
    const auto is_oversized = [](const auto& file) { return file.second > kMaxHttpFileBytes; };
    if (!listing_ || std::ranges::none_of(*listing_, is_oversized)) return;
    try {
      queue_weights();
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
    throw Refused("{} has neither {} nor {}; choose a version of the model in safetensors format", name_,
                  usual.single_file, usual.shard_index);
  }

  /// False if the commit has no such index.
  bool queue_shards(const char* index) {
    if (!queue(index)) return false;
    download_queued(retry_budget_);
    for (const std::string& shard : shard_names(cached_.snapshot(commit_) / index)) queue_required(shard);
    return true;
  }

  RemoteRepo remote_;
  CachedRepo cached_;
  std::string name_;
  LocateOptions options_;
  bool show_progress_;
  bool has_copy_;
  RetryBudget retry_budget_;  // for the requests before the weights' download
  std::string commit_;
  std::optional<Listing> listing_;
  Listing needed_;  // the files asked for so far that the commit is known to have
  std::vector<RemoteFile> queued_;
};

std::string describe_missing_files(const Settings& settings, const std::string& name,
                                   const LocateOptions& options) {
  constexpr std::size_t kMaxNamed = 5;
  const CachedRepo cached(settings.cache, name);
  const auto commit = cached.commit_of(options.revision);
  if (!commit) {
    return fmt::format("'{}' is no folder here, and its revision '{}' is not in the cache at {}", name,
                       options.revision, settings.cache.string());
  }
  const std::vector<std::string> missing = missing_files(cached, *commit, options.need_weights);
  if (missing.empty())
    return fmt::format("the copy of {} in {} is not whole", name, cached.snapshot(*commit).string());
  std::string text = fmt::format("the copy of {} in {} lacks", name, cached.snapshot(*commit).string());
  for (std::size_t i = 0; i < std::min(missing.size(), kMaxNamed); ++i) {
    text += (i == 0 ? " " : ", ") + missing[i];
  }
  if (missing.size() > kMaxNamed) text += fmt::format(" and {} more", missing.size() - kMaxNamed);
  return text;
}

}  // namespace

std::optional<fs::path> cached_snapshot(const Settings& settings, const std::string& name,
                                        const LocateOptions& options) {
  const CachedRepo cached(settings.cache, name);
  const auto commit = cached.commit_of(options.revision);
  if (!commit || !missing_files(cached, *commit, options.need_weights).empty()) return std::nullopt;
  return cached.snapshot(*commit);
}

fs::path snapshot_download(const Settings& settings, const std::string& name, const LocateOptions& options) {
  const auto copy = cached_snapshot(settings, name, options);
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
      log::warning("using the cached copy of {}, as it cannot be brought up to date: {}", name, error.what());
      return *copy;
    }
    if (dynamic_cast<const Unreachable*>(&error) == nullptr) throw;
    throw Unreachable("{}, and it cannot be downloaded now: {}; run again when the hub can be reached",
                      describe_missing_files(settings, name, options), error.what());
  }
}

}  // namespace cleave::hub

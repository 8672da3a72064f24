#include "checkpoint/hub/cached_model.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "checkpoint/hub/gguf_files.hpp"
#include "checkpoint/hub/model_files.hpp"
#include "gguf/file_names.hpp"

namespace cleave::hub {
namespace {

constexpr int kMaxRepoDepth = 8;

struct CachedCopy {
  std::filesystem::path path;
  FileNames missing;
};

CachedCopy gguf_copy(const std::filesystem::path& folder, const std::string& first_part) {
  FileNames parts = gguf::part_names(first_part);
  std::erase_if(parts, [&](const std::string& part) { return size_of(folder / part).has_value(); });
  return {folder / first_part, std::move(parts)};
}

CachedCopy gguf_copy_by_tag(const std::filesystem::path& folder, const std::string& tag) {
  if (const auto first = choose_gguf(files_in(folder, kMaxRepoDepth), tag)) return gguf_copy(folder, *first);
  return {folder, {tag.empty() ? "a GGUF file" : "a GGUF file with the tag " + tag}};
}

CachedCopy find_copy(const CachedRepo& cached, const std::string& commit, const std::string& tag,
                     const LocateOptions& options) {
  // A GGUF file in the cache does not show that the hub has no safetensors, which a name without a tag means.
  if (tag.empty() && !cached.is_known_gguf_only(commit))
    return {cached.snapshot(commit),
            missing_files(cached, commit, options.need_weights, options.defers_shards)};
  CachedCopy whole = gguf_copy_by_tag(cached.snapshot(commit), tag);
  if (whole.missing.empty()) return whole;
  CachedCopy headers = gguf_copy_by_tag(cached.headers(commit), tag);
  const bool defers_parts = options.defers_shards && gguf::part_names(headers.path).size() > 1;
  return options.need_weights && !defers_parts ? whole : headers;
}

bool has_whole_model(const CachedRepo& cached, const std::string& commit) {
  const std::filesystem::path snapshot = cached.snapshot(commit);
  return missing_files(cached, commit, /*need_weights=*/true).empty() ||
         std::ranges::any_of(gguf_models(files_in(snapshot, kMaxRepoDepth)), [&](const std::string& first) {
           return gguf_copy(snapshot, first).missing.empty();
         });
}

}  // namespace

std::optional<std::filesystem::path> cached_model(const Settings& settings, const ModelName& name,
                                                  const LocateOptions& options) {
  const CachedRepo cached(settings.cache, name.repo);
  const auto commit = cached.commit_of(options.revision);
  if (!commit) return std::nullopt;
  const CachedCopy copy = find_copy(cached, *commit, name.tag, options);
  return copy.missing.empty() ? std::optional(copy.path) : std::nullopt;
}

std::string describe_missing_files(const Settings& settings, const ModelName& name,
                                   const LocateOptions& options) {
  constexpr std::size_t kMaxNamed = 5;
  const CachedRepo cached(settings.cache, name.repo);
  const auto commit = cached.commit_of(options.revision);
  if (!commit) {
    return fmt::format("'{}' is no folder here, and its revision '{}' is not in the cache at {}", name.repo,
                       options.revision, settings.cache.string());
  }
  const FileNames missing = find_copy(cached, *commit, name.tag, options).missing;
  const FileNames ggufs = gguf_models(files_in(cached.snapshot(*commit), kMaxRepoDepth));
  return fmt::format(
      "the copy of {} in {} {}{}", name.repo, cached.snapshot(*commit).string(),
      missing.empty() ? "is not whole" : "lacks " + name_some(missing, kMaxNamed),
      ggufs.empty() ? "" : fmt::format(" ({}:TAG chooses among {})", name.repo, name_some(ggufs, kMaxNamed)));
}

void update_ref(const CachedRepo& cached, const std::string& revision, const std::string& commit) {
  const auto old = cached.commit_of(revision);
  if (old == commit) return;
  if (!old || !has_whole_model(cached, *old) || has_whole_model(cached, commit))
    cached.write_ref(revision, commit);
}

}  // namespace cleave::hub

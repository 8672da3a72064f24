#include "checkpoint/hub/download.hpp"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <openssl/evp.h>

#include "base/byte_size.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "checkpoint/hub/errors.hpp"
#include "checkpoint/hub/names.hpp"
#include "checkpoint/hub/partial_blob.hpp"
#include "checkpoint/hub/progress.hpp"

namespace cleave::hub {
namespace {

namespace fs = std::filesystem;

/// `checksum` is the hub's ETag in hex: the SHA-256 of an LFS file, or else git's SHA-1 of the blob.
bool matches_checksum(const fs::path& path, std::string_view checksum) {
  const InputFile file(path);
  const EVP_MD* const algorithm = is_sha1(checksum) ? EVP_sha1() : EVP_sha256();
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!context || EVP_DigestInit_ex(context.get(), algorithm, nullptr) != 1) {
    throw Error("OpenSSL does not offer {}; check its configuration", EVP_MD_name(algorithm));
  }
  if (is_sha1(checksum)) {
    const std::string git_header = fmt::format("blob {}{}", file.size(), '\0');
    EVP_DigestUpdate(context.get(), git_header.data(), git_header.size());
  }
  std::vector<std::byte> buffer(kMiB);
  for (std::int64_t offset = 0; offset < file.size(); offset += kMiB) {
    const auto piece = std::span(buffer).first(std::min(kMiB, file.size() - offset));
    file.read_at(offset, piece);
    EVP_DigestUpdate(context.get(), piece.data(), piece.size());
  }
  std::string digest(EVP_MD_size(algorithm), 0);
  EVP_DigestFinal_ex(context.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return to_hex(digest) == checksum;
}

bool has_blob(const CachedRepo& cached, const RemoteFile& file) {
  return size_of(cached.blobs() / file.checksum) == file.size;
}

/// Makes one range request and appends its bytes. It counts as a failed try only if no bytes arrive.
void fetch_more(RemoteRepo& remote, const RemoteFile& file, PartialBlob& partial, bool show_progress) {
  const std::int64_t offset = partial.size();
  try {
    std::optional<Progress> progress;
    if (show_progress && file.size >= kMiB) progress.emplace(file.name, offset, file.size);
    remote.read(file, offset, [&](std::string_view bytes) {
      if (partial.size() + std::ssize(bytes) > file.size) {
        partial.clear();
        throw Error("the hub sent more than the {} bytes that it announced for {}; try again later",
                    file.size, file.name);
      }
      partial.append(bytes);
      if (progress) progress->advance(std::ssize(bytes));
    });
    if (partial.size() < file.size) throw TransientError("the download of {} ended early", file.name);
  } catch (const TransientError& error) {
    if (partial.size() == offset) throw;
    log::warning("{}; resuming {}", error.what(), file.name);
  }
}

void complete(RemoteRepo& remote, const RemoteFile& file, PartialBlob& partial,
              const DownloadOptions& options) {
  // The second round recovers from a corrupt partial file, or from corruption in transit.
  for (int round = 0; round < 2; ++round) {
    while (partial.size() < file.size) {
      with_retries(options.retry_budget, [&] { fetch_more(remote, file, partial, options.show_progress); });
    }
    if (matches_checksum(partial.path(), file.checksum)) return;
    partial.clear();
    if (round == 0) log::warning("{} does not match its checksum; fetching it anew", file.name);
  }
  throw Error("{} does not match its checksum {}; check the proxy or mirror that it came through", file.name,
              file.checksum);
}

void fetch_blob(RemoteRepo& remote, const CachedRepo& cached, const RemoteFile& file,
                const DownloadOptions& options) {
  PartialBlob partial(cached.blobs() / file.checksum);
  while (!has_blob(cached, file)) {
    try {
      complete(remote, file, partial, options);
      return partial.publish();
    } catch (const Error&) {
      if (!partial.is_lost()) throw;
      // Taking it back could livelock, so we start anew. The first process to finish ends the others.
      log::warning("another process has taken over the download of {}", file.name);
      partial.clear();
    }
  }
}

void require_disk_space(const CachedRepo& cached, std::span<const RemoteFile> files) {
  std::int64_t needed = 0;
  for (const RemoteFile& file : files) {
    // The partial file first: another process may rename it to the blob at any moment.
    const std::int64_t held = std::min(resumable_bytes(cached.blobs() / file.checksum), file.size);
    if (!has_blob(cached, file)) needed += file.size - held;
  }
  std::error_code unknown;
  const fs::space_info space = fs::space(cached.blobs(), unknown);
  // Some network file systems report no capacity at all.
  if (unknown || space.capacity == 0 || std::cmp_less_equal(needed, space.available)) return;
  throw Error("the download needs {}, but {} has {} free; make room, or set HF_HUB_CACHE to a larger disk",
              format_byte_size(needed), cached.blobs().string(),
              format_byte_size(static_cast<std::int64_t>(space.available)));
}

}  // namespace

void refuse_oversized(const CachedRepo& cached, std::span<const RemoteFile> files) {
  for (const RemoteFile& file : files) {
    if (file.size <= kMaxHttpFileBytes || has_blob(cached, file)) continue;
    throw Error(
        "{} has {}, but the hub serves no file over 50 GB by plain HTTP; fetch the model with `hf download`, "
        "whose cache Cleave shares",
        file.name, format_byte_size(file.size));
  }
}

void download(RemoteRepo& remote, const CachedRepo& cached, std::span<const RemoteFile> files,
              const DownloadOptions& options) {
  if (files.empty()) return;
  create_cache_folder(cached.blobs());
  require_disk_space(cached, files);
  for (const RemoteFile& file : files) {
    const FileDescriptor lock = cached.lock_blob(file.checksum);
    if (size_of(cached.snapshot(file.commit) / file.name) == file.size) continue;
    if (!has_blob(cached, file)) fetch_blob(remote, cached, file, options);
    remove_partial_files(cached.blobs() / file.checksum);
    cached.link(file.checksum, file.commit, file.name);
  }
}

}  // namespace cleave::hub

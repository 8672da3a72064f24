#include "checkpoint/hub/partial_blob.hpp"

#include <cerrno>
#include <functional>
#include <map>
#include <random>
#include <utility>

#include <fcntl.h>
#include <unistd.h>

#include "base/error.hpp"
#include "checkpoint/hub/cached_repo.hpp"

namespace cleave::hub {
namespace {

namespace fs = std::filesystem;

// huggingface_hub's partial files lack this mark. We never take those over, as their writers would not stop.
constexpr const char* kOurMark = ".cleave-";
constexpr const char* kPartialEnding = ".incomplete";  // by which `hf cache prune` knows them

/// By size, the longest first.
std::multimap<std::int64_t, fs::path, std::greater<>> partial_files(const fs::path& blob) {
  std::multimap<std::int64_t, fs::path, std::greater<>> files;
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(blob.parent_path(), absent)) {
    if (path.filename().string().starts_with(blob.filename().string() + kOurMark))
      files.emplace(size_of(path).value_or(0), path);
  }
  return files;
}

}  // namespace

PartialBlob::PartialBlob(fs::path blob) : blob_(std::move(blob)) {
  std::random_device random;
  path_ = fmt::format("{}{}{:08x}{:08x}{}", blob_.string(), kOurMark, random(), random(), kPartialEnding);
  for (const auto& [size, path] : partial_files(blob_)) {
    if (::rename(path.c_str(), path_.c_str()) == 0) break;
  }
  descriptor_ = FileDescriptor(::open(path_.c_str(), O_WRONLY | O_CLOEXEC));
  size_ = size_of(path_).value_or(0);
  if (!descriptor_.is_open()) clear();
}

bool PartialBlob::is_lost() const { return ::access(path_.c_str(), F_OK) != 0 && errno == ENOENT; }

void PartialBlob::append(std::string_view bytes) {
  check(!is_lost());
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_.number(), bytes.data(), bytes.size(), size_);
    if (count < 0 && errno == EINTR) continue;
    check(count >= 0);
    size_ += count;
    bytes.remove_prefix(count);
  }
}

void PartialBlob::clear() {
  ::unlink(path_.c_str());  // not truncated, as another process may own it by now
  descriptor_ = FileDescriptor(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  check(descriptor_.is_open());
  size_ = 0;
}

void PartialBlob::publish() const {
  // Flushed first, so that a power cut cannot leave a file with missing data under the final name.
  check(::fdatasync(descriptor_.number()) == 0 || errno == EINVAL);
  if (::link(path_.c_str(), blob_.c_str()) == 0 || size_of(blob_) == size_) return;
  check(::rename(path_.c_str(), blob_.c_str()) == 0);
}

void PartialBlob::check(bool succeeded) const {
  if (!succeeded) report_unwritable(path_, errno_text());
}

std::int64_t resumable_bytes(const fs::path& blob) {
  const auto files = partial_files(blob);
  return files.empty() ? 0 : files.begin()->first;
}

void remove_partial_files(const fs::path& blob) {
  std::error_code ignored;
  for (const auto& [size, path] : partial_files(blob)) fs::remove(path, ignored);
  fs::remove(blob.string() + kPartialEnding, ignored);  // the one that older downloaders shared
}

}  // namespace cleave::hub

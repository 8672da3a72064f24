#include "checkpoint/hub/cached_repo.hpp"

#include <cerrno>
#include <fstream>
#include <random>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "checkpoint/hub/names.hpp"

namespace cleave::hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kGgufOnly = ".gguf_only";

std::string folder_name(std::string name) {
  if (const std::size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  return "models--" + name;
}

/// Returns without the lock on a file system that does not support flock.
void wait_for_lock(const FileDescriptor& file, const fs::path& path) {
  if (::flock(file.number(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  log::warning("waiting for another process that is downloading the same file (it holds {})", path.string());
  while (::flock(file.number(), LOCK_EX) != 0 && errno == EINTR) {
  }
}

bool is_unlinked(const FileDescriptor& file) {
  struct stat status{};
  return ::fstat(file.number(), &status) == 0 && status.st_nlink == 0;
}

void write_marker(const fs::path& marker) {
  std::error_code ignored;
  fs::create_directories(marker.parent_path(), ignored);
  std::ofstream(marker).close();
}

}  // namespace

CachedRepo::CachedRepo(const fs::path& cache, const std::string& name) : root_(cache / folder_name(name)) {}

std::pair<std::string, std::string> CachedRepo::parse_path(const fs::path& path) const {
  const fs::path inner = path.lexically_relative(root_);
  expect(std::distance(inner.begin(), inner.end()) >= 2, "a path in a commit's folder");
  const fs::path commit = *std::next(inner.begin());
  return {commit, inner.lexically_relative(*inner.begin() / commit)};
}

std::optional<std::string> CachedRepo::commit_of(const std::string& revision) const {
  std::string commit = revision;
  if (!is_sha1(commit)) std::ifstream(root_ / "refs" / revision) >> commit;
  return is_sha1(commit) ? std::optional(commit) : std::nullopt;
}

bool CachedRepo::has(const std::string& commit, const std::string& file) const {
  std::error_code absent;
  return fs::is_regular_file(snapshot(commit) / file, absent);
}

bool CachedRepo::is_known_absent(const std::string& commit, const std::string& file) const {
  std::error_code absent;
  return fs::exists(absence_marker(commit, file), absent);
}

bool CachedRepo::is_known_gguf_only(const std::string& commit) const {
  std::error_code absent;
  return fs::exists(root_ / kGgufOnly / commit, absent);
}

void CachedRepo::write_ref(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  const fs::path ref = root_ / "refs" / revision;
  const fs::path new_ref = temporary_path();
  std::error_code ignored;
  // huggingface_hub takes a ref to a snapshot that does not exist for a corrupt cache.
  fs::create_directories(snapshot(commit), ignored);
  fs::create_directories(ref.parent_path(), ignored);
  if (std::ofstream(new_ref) << commit << std::flush) fs::rename(new_ref, ref, ignored);
  fs::remove(new_ref, ignored);
}

void CachedRepo::mark_absent(const std::string& commit, const std::string& file) const {
  write_marker(absence_marker(commit, file));
}

void CachedRepo::mark_gguf_only(const std::string& commit) const { write_marker(root_ / kGgufOnly / commit); }

void CachedRepo::write_header(const std::string& commit, const std::string& file,
                              std::string_view bytes) const {
  const fs::path path = headers(commit) / file;
  create_cache_folder(path.parent_path());
  const fs::path new_file = temporary_path();
  std::error_code failure;
  if (std::ofstream(new_file) << bytes << std::flush) fs::rename(new_file, path, failure);
  const std::string cause = failure ? failure.message() : errno_text();
  fs::remove(new_file, failure);
  if (size_of(path) != std::ssize(bytes)) report_unwritable(path, cause);
}

FileDescriptor CachedRepo::lock_blob(const std::string& checksum) const {
  const fs::path path = root_.parent_path() / ".locks" / root_.filename() / (checksum + ".lock");
  create_cache_folder(path.parent_path());
  while (true) {
    FileDescriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!file.is_open()) report_unwritable(path, errno_text());
    wait_for_lock(file, path);
    // If the previous holder deleted the file, our lock on it excludes nobody, so we try again.
    if (!is_unlinked(file)) return file;
  }
}

void CachedRepo::link(const std::string& checksum, const std::string& commit, const std::string& file) const {
  const fs::path blob = blobs() / checksum;
  const fs::path entry = snapshot(commit) / file;
  create_cache_folder(entry.parent_path());
  std::error_code failure;
  fs::remove(absence_marker(commit, file), failure);
  const fs::path new_link = temporary_path();
  fs::create_symlink(blob.lexically_relative(entry.parent_path()), new_link, failure);
  // Where the file system has no links, the snapshot holds the file itself.
  fs::rename(failure ? blob : new_link, entry, failure);
  const std::string cause = failure.message();
  fs::remove(new_link, failure);
  if (!has(commit, file)) report_unwritable(entry, cause);
}

fs::path CachedRepo::temporary_path() const {
  return root_ / fmt::format("{:08x}.tmp", std::random_device{}());
}

fs::path CachedRepo::absence_marker(const std::string& commit, const std::string& file) const {
  return root_ / ".no_exist" / commit / file;
}

std::optional<std::int64_t> size_of(const fs::path& path) {
  std::error_code absent;
  const auto size = static_cast<std::int64_t>(fs::file_size(path, absent));
  return absent ? std::nullopt : std::optional(size);
}

void report_unwritable(const fs::path& path, const std::string& cause) {
  throw Error("cannot write {}: {}; set HF_HUB_CACHE to a folder that can hold the model", path.string(),
              cause);
}

void create_cache_folder(const fs::path& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) report_unwritable(folder, failure.message());
}

}  // namespace cleave::hub

#include "base/file.hpp"

#include <cerrno>
#include <string_view>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.hpp"

namespace cleave::inline base {

InputFile::InputFile(std::filesystem::path path)
    // O_NONBLOCK keeps a named pipe from hanging the open; it means nothing to a regular file.
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (!descriptor_.is_open()) {
    const bool absent = errno == ENOENT;
    const std::string cause = errno_text();
    std::error_code not_a_link;
    const auto target = std::filesystem::read_symlink(path_, not_a_link);
    if (absent && !not_a_link) {
      throw Error("{} is a link to {}, which does not exist", path_.string(), target.string());
    }
    throw Error("cannot open {}: {}", path_.string(), cause);
  }
  struct stat status{};
  if (::fstat(descriptor_.number(), &status) != 0 || !S_ISREG(status.st_mode)) {
    throw Error("{} is not a regular file", path_.string());
  }
  size_ = status.st_size;
}

FileStamp InputFile::stamp() const {
  struct stat status{};
  if (::fstat(descriptor_.number(), &status) != 0)
    throw Error("cannot read {}: {}", path_.string(), errno_text());
  return {status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

void InputFile::read_at(std::int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_.number(), out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw Error("cannot read {}: {}", path_.string(), errno_text());
    if (count == 0) throw Error("{} ends early, at byte {}", path_.string(), offset);
    offset += count;
    out = out.subspan(count);
  }
}

void InputFile::prefetch(std::int64_t offset, std::int64_t bytes) const {
  ::posix_fadvise(descriptor_.number(), offset, bytes, POSIX_FADV_WILLNEED);
}

bool is_listed(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

void refuse_lfs_pointer(const InputFile& file) {
  constexpr std::string_view kSignature = "version https://git-lfs";
  if (std::cmp_less(file.size(), kSignature.size())) return;
  std::string start(kSignature.size(), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(start)));
  if (start == kSignature) {
    throw Error("{} is a Git LFS pointer of {} bytes, not the file itself; run `git lfs pull` in its folder",
                file.path().string(), file.size());
  }
}

std::string read_text_file(const std::filesystem::path& path) {
  constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
  const InputFile file(path);
  refuse_lfs_pointer(file);
  std::string text(file.size(), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(text)));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw Error("{} is saved as UTF-16; save it as UTF-8", path.string());
  }
  if (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  return text;
}

}  // namespace cleave::inline base

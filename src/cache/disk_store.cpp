#include "cache/disk_store.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <vector>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/arithmetic.hpp"
#include "base/byte_size.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"

namespace cleave::cache {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".kv";
constexpr std::int64_t kMaxDefaultBytes = 64 * kGiB;
constexpr std::int64_t kDiskBlockBytes = 4096;
/// A scan reads the whole folder, so it evicts a tenth of the limit beyond what is needed.
constexpr int kSlackDivisor = 10;
constexpr std::chrono::microseconds kTick{1};

/// An entry's file is this, and then its payload. Nothing is synced, as the checksum catches a torn write.
struct Header {
  std::array<char, 8> magic = {'C', 'L', 'E', 'A', 'V', 'E', 'K', 'V'};
  std::uint64_t version = 1;
  std::array<char, 32> name{};
  std::uint64_t payload_bytes = 0;
  std::uint64_t checksum = 0;  // the payload's XXH3

  Header() = default;
  Header(const Digest& digest, std::span<const std::byte> payload)
      : payload_bytes(payload.size()), checksum(XXH3_64bits(payload.data(), payload.size())) {
    digest.copy(name.data(), name.size());
  }
  bool operator==(const Header&) const = default;
};

bool is_private_folder(const fs::path& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == ::geteuid() &&
         (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

FileDescriptor open_private(const fs::path& path, int flags) {
  FileDescriptor file(::open(path.c_str(), flags | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
  if (!file.is_open()) throw Error("cannot open {}: {}", path.string(), errno_text());
  return file;
}

bool write_all(const FileDescriptor& file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file.number(), bytes.data(), bytes.size());
    if (count < 0) return false;
    bytes = bytes.subspan(count);
  }
  return true;
}

/// The lock that writers take turns by. Its file holds an upper bound on the bytes of all entries, so that a
/// write needs no scan.
class WriteLock {
 public:
  explicit WriteLock(const fs::path& folder) : file_(open_private(folder / "lock", O_RDWR)) {
    ::flock(file_.number(), LOCK_EX);
  }

  std::optional<std::int64_t> used_bytes() const {
    std::int64_t bytes = 0;
    const bool is_known = ::pread(file_.number(), &bytes, sizeof bytes, 0) == sizeof bytes && bytes >= 0;
    return is_known ? std::optional(bytes) : std::nullopt;
  }
  void set_used_bytes(std::int64_t bytes) const {
    if (::pwrite(file_.number(), &bytes, sizeof bytes, 0) != sizeof bytes) throw Error("{}", errno_text());
  }

 private:
  FileDescriptor file_;
};

}  // namespace

fs::path DiskStore::path_of(const Digest& name) const { return folder_ / to_hex(name).append(kExtension); }

void DiskStore::make_folder() const {
  std::error_code failure;
  fs::create_directories(folder_.parent_path(), failure);
  if (!failure && ::mkdir(folder_.c_str(), S_IRWXU) != 0 && errno != EEXIST)
    failure.assign(errno, std::generic_category());
  if (failure) throw Error("cannot make {} for --prefix-cache-dir: {}", folder_.string(), failure.message());
  if (!is_private_folder(folder_)) {
    throw Error("{} must be your own folder, with the mode 700, as the prefix cache reveals prompts",
                folder_.string());
  }
}

void DiskStore::open() {
  make_folder();
  const WriteLock lock(folder_);
  const std::int64_t used = make_room(0);
  lock.set_used_bytes(used);
  log::info("the prefix cache in {} holds {} of {}", folder_.parent_path().string(), format_byte_size(used),
            format_byte_size(max_bytes_));
}

std::int64_t DiskStore::make_room(std::int64_t wanted) {
  struct File {
    Time used_at;
    std::int64_t bytes;
    std::string name;
  };
  std::vector<File> files;
  std::int64_t used = 0;
  std::error_code gone;  // a reader may remove an entry at any time
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().extension() != kExtension) continue;
    const Time used_at = entry.last_write_time(gone);
    const auto bytes = static_cast<std::int64_t>(entry.file_size(gone));
    if (gone) continue;
    files.push_back({used_at, round_up(bytes, kDiskBlockBytes), entry.path().filename()});
    used += files.back().bytes;
  }
  if (max_bytes_ == 0) {
    const auto free_bytes = static_cast<std::int64_t>(fs::space(folder_).available);
    max_bytes_ = std::min(kMaxDefaultBytes, (free_bytes + used) / 2);
  }
  const std::int64_t target = max_bytes_ - wanted - (wanted > 0 ? max_bytes_ / kSlackDivisor : 0);
  std::ranges::sort(files, {}, &File::used_at);
  for (auto file = files.begin(); used > target && file != files.end(); ++file) {
    fs::remove(folder_ / file->name);
    used -= file->bytes;
  }
  return used;
}

bool DiskStore::contains(const Digest& name) const { return is_listed(path_of(name)); }

bool DiskStore::set_time(const Digest& name, Time time) const {
  std::error_code missing;
  fs::last_write_time(path_of(name), time, missing);
  return !missing;
}

std::optional<DiskStore::Time> DiskStore::time_after(const Digest& parent) const {
  if (parent.empty()) return Time::clock::now();
  std::error_code missing;
  const Time time = fs::last_write_time(path_of(parent), missing);
  return missing ? std::nullopt : std::optional(time - kTick);
}

int DiskStore::use(std::span<const Digest> chain) const {
  const Time now = Time::clock::now();
  int count = 0;
  while (count < std::ssize(chain) && set_time(chain[count], now - count * kTick)) ++count;
  return count;
}

void DiskStore::use_after(const Digest& name, const Digest& parent) const {
  if (const std::optional<Time> time = time_after(parent)) set_time(name, *time);
}

bool DiskStore::read(const Digest& name, std::span<std::byte> payload) const {
  if (!is_private_folder(folder_) || !contains(name)) return false;
  try {
    const InputFile file(path_of(name));
    Header header;
    file.read_at(0, std::as_writable_bytes(std::span(&header, 1)));
    file.read_at(sizeof header, payload);
    if (header != Header(name, payload)) throw Error("{} is damaged or foreign", file.path().string());
    return true;
  } catch (const Error& error) {
    log::warning("passed over an entry of the prefix cache: {}", error.what());
    remove({name});
    return false;
  }
}

void DiskStore::write(const Digest& name, const Digest& parent, std::span<const std::byte> payload) {
  const Header header(name, payload);
  const auto bytes = round_up<std::int64_t>(sizeof header + payload.size(), kDiskBlockBytes);
  make_folder();  // users may remove it to empty the cache
  const WriteLock lock(folder_);
  const std::optional<Time> time = time_after(parent);
  if (!time || set_time(name, *time)) return;
  if (bytes > max_bytes_)
    throw Error("an entry takes {}, which is more than --prefix-cache-disk", format_byte_size(bytes));
  const std::int64_t used = lock.used_bytes().value_or(max_bytes_);
  lock.set_used_bytes((used > max_bytes_ - bytes ? make_room(bytes) : used) + bytes);
  if (!time_after(parent)) return;  // a chain that does not fit has evicted its own end

  // Under the lock one name is enough, so a kill leaves nothing that the next write does not replace.
  const fs::path partial = folder_ / "partial";
  const FileDescriptor file = open_private(partial, O_WRONLY | O_TRUNC);
  if (!write_all(file, std::as_bytes(std::span(&header, 1))) || !write_all(file, payload)) {
    const std::string cause = errno_text();
    fs::remove(partial);
    throw Error("cannot write {}: {}", partial.string(), cause);
  }
  fs::last_write_time(partial, *time);
  fs::rename(partial, path_of(name));
}

void DiskStore::remove(const std::set<Digest>& names) const {
  for (const Digest& name : names) ::unlink(path_of(name).c_str());
}

}  // namespace cleave::cache

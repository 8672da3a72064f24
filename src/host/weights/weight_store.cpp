#include "host/weights/weight_store.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/arithmetic.hpp"
#include "base/byte_size.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "checkpoint/hub/cached_repo.hpp"
#include "host/secrets.hpp"
#include "host/weights/outline.hpp"

namespace cleave::host {
namespace {

namespace fs = std::filesystem;

constexpr int kStoreVersion = 1;
constexpr const char* kJoined = "joined";
constexpr const char* kPinned = "pinned";
constexpr std::int64_t kChecksumBytes = sizeof(std::uint64_t);

std::int64_t bytes_on_disk(std::int64_t file_bytes) { return round_up<std::int64_t>(file_bytes, 4096); }

std::int64_t bytes_in(const fs::path& folder) {
  std::int64_t bytes = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
    bytes += entry.is_regular_file() ? bytes_on_disk(entry.file_size()) : 0;
  return bytes;
}

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_model_name(std::string_view name) {
  const std::size_t dash = name.find('-');
  return name.starts_with('v') && dash != std::string_view::npos &&
         parse_number<int>(name.substr(1, dash - 1)) && is_hex(name.substr(dash + 1), 32);
}

/// The models' folders, of any version, by the time at which a host last joined with them.
std::multimap<fs::file_time_type, fs::path> models_in(const fs::path& root) {
  std::multimap<fs::file_time_type, fs::path> models;
  for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
    const std::string name = entry.path().filename();
    std::error_code absent;
    const fs::file_time_type joined = fs::last_write_time(entry.path() / kJoined, absent);
    if (entry.is_directory() && is_model_name(name)) models.emplace(joined, entry.path());
  }
  return models;
}

/// Not open if `operation` has LOCK_NB, and another holds the lock.
FileDescriptor lock_file(const fs::path& path, int operation) {
  FileDescriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!file.is_open()) throw Error("cannot write {}: {}", path.string(), errno_text());
  while (::flock(file.number(), operation) != 0) {
    if (errno == EWOULDBLOCK) return {};
    if (errno != EINTR) throw Error("cannot lock {}: {}", path.string(), errno_text());
  }
  return file;
}

}  // namespace

/// Holds the folder's lock. Bytes are booked before they are written, so a crash can only overstate them.
class WeightStore::Ledger {
 public:
  Ledger(fs::path root, std::optional<std::int64_t> max_bytes)
      : root_(std::move(root)), max_bytes_(max_bytes), file_(lock_file(root_ / "ledger", LOCK_EX)) {
    const bool is_whole = ::pread(file_.number(), &counts_, sizeof counts_, 0) == sizeof counts_;
    if (!is_whole || counts_.version != kStoreVersion) recount();
  }

  /// Always short of what the disk could give, whatever else is filling it.
  std::int64_t limit() const {
    const std::int64_t most = static_cast<std::int64_t>(fs::space(root_).available) + counts_.used;
    return max_bytes_ ? std::min(*max_bytes_, most / 20 * 19) : most / 4 * 3;
  }
  std::int64_t room() const { return limit() - counts_.used; }

  void book(std::int64_t bytes) {
    counts_.used += bytes;
    if (::pwrite(file_.number(), &counts_, sizeof counts_, 0) != sizeof counts_)
      throw Error("cannot write in {}: {}", root_.string(), errno_text());
  }

  void recount() {
    counts_ = {};
    for (const auto& [joined, model] : models_in(root_)) counts_.used += bytes_in(model);
    book(0);
  }

 private:
  struct Counts {
    std::int64_t version = kStoreVersion;
    std::int64_t used = 0;
  };

  fs::path root_;
  std::optional<std::int64_t> max_bytes_;
  FileDescriptor file_;
  Counts counts_;
};

WeightStore::WeightStore(const protocol::Supply& supply)
    : root_(weight_cache_folder(supply.cache)),
      model_(root_ / fmt::format("v{}-{}", kStoreVersion, supply.weights_id)),
      max_bytes_(supply.cache.max_bytes) {}

fs::path WeightStore::open(const protocol::Outline& outline) {
  try {
    fs::create_directories(root_);
    Ledger ledger(root_, max_bytes_);
    const bool is_new = fs::create_directory(model_);
    if (is_new) fs::permissions(model_, fs::perms::owner_all);
    in_use_ = lock_file(model_ / kJoined, LOCK_SH);
    std::int64_t outline_bytes = 0;
    for (const auto& [name, bytes] : outline.files) outline_bytes += bytes_on_disk(std::ssize(bytes));
    if (is_new) make_room(ledger, outline_bytes);
    fs::path path = write_outline(outline, model_);
    ledger.recount();
    make_room(ledger, 0);  // as the limit may have been lowered
    ::futimens(in_use_.number(), nullptr);
    return path;
  } catch (const std::exception& error) {
    throw Error("cannot keep the front end's model in {}, the --weight-cache-dir: {}", root_.string(),
                error.what());
  }
}

void WeightStore::pin() { pin_ = lock_file(model_ / kPinned, LOCK_SH); }

fs::path WeightStore::path_of(const Piece& piece) const {
  return model_ / fmt::format("{:016x}", key_of(piece));
}

FileDescriptor WeightStore::file_of(const Piece& piece) const {
  return FileDescriptor(::open(path_of(piece).c_str(), O_RDONLY | O_CLOEXEC));
}

bool WeightStore::touch(const Piece& piece) const {
  const fs::path path = path_of(piece);
  return hub::size_of(path) == piece.bytes + kChecksumBytes &&
         ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0) == 0;
}

std::optional<std::string> WeightStore::load(const Piece& piece) const {
  const FileDescriptor file = file_of(piece);
  if (!file.is_open()) return std::nullopt;
  std::string bytes(piece.bytes + kChecksumBytes, '\0');
  const bool is_whole = ::pread(file.number(), bytes.data(), bytes.size(), 0) == std::ssize(bytes);
  std::uint64_t checksum = 0;
  std::memcpy(&checksum, &bytes[piece.bytes], kChecksumBytes);
  bytes.resize(piece.bytes);
  if (is_whole && checksum == checksum_of(piece, bytes)) return bytes;
  log::warning("{} is damaged, so that piece of {} is fetched again", path_of(piece).string(), piece.tensor);
  return std::nullopt;
}

void WeightStore::save(const Piece& piece, std::string_view bytes) const {
  const std::uint64_t checksum = checksum_of(piece, bytes);
  const std::int64_t size = bytes_on_disk(piece.bytes + kChecksumBytes);
  const fs::path temporary = model_ / "incoming";
  std::error_code ignored;
  try {
    Ledger ledger(root_, max_bytes_);
    if (const std::optional<std::int64_t> damaged = hub::size_of(path_of(piece))) {
      fs::remove(path_of(piece));
      ledger.book(-bytes_on_disk(*damaged));
    }
    make_room(ledger, size);
    if (ledger.room() < size) throw Error("it has reached its limit of {}", format_byte_size(ledger.limit()));
    ledger.book(size);
    // Not synced: after a power cut, the checksum finds what was lost.
    std::ofstream file(temporary);
    file << bytes << std::string_view(reinterpret_cast<const char*>(&checksum), sizeof checksum)
         << std::flush;
    if (!file) {
      const std::string cause = errno_text();
      fs::remove(temporary, ignored);
      throw Error("{}", cause);
    }
    fs::rename(temporary, path_of(piece));
  } catch (const std::exception& error) {
    throw Error("{} can take no more weights: {}; see --weight-cache-dir and --weight-cache-disk",
                root_.string(), error.what());
  }
}

void WeightStore::make_room(Ledger& ledger, std::int64_t bytes) const {
  if (ledger.room() >= bytes) return;
  ledger.recount();
  for (const auto& [joined, model] : models_in(root_)) {
    if (ledger.room() >= bytes) return;
    if (model == model_ || !lock_file(model / kJoined, LOCK_EX | LOCK_NB).is_open()) continue;
    log::info("evicting another model's weights, {}, to make room", model.string());
    const std::int64_t freed = bytes_in(model);
    fs::remove_all(model);
    ledger.book(-freed);
  }
  if (ledger.room() >= bytes || !lock_file(model_ / kPinned, LOCK_EX | LOCK_NB).is_open()) return;

  std::multimap<fs::file_time_type, fs::directory_entry> pieces;
  for (const fs::directory_entry& entry : fs::directory_iterator(model_)) {
    if (is_hex(entry.path().filename().native(), 16)) pieces.emplace(entry.last_write_time(), entry);
  }
  const fs::file_time_type joined = fs::last_write_time(model_ / kJoined);
  const std::int64_t wanted = bytes + ledger.limit() / 16;  // so that the folder is seldom scanned
  for (const auto& [needed, entry] : pieces) {
    if (ledger.room() >= (needed < joined ? wanted : 0)) break;
    const std::int64_t freed = bytes_on_disk(entry.file_size());
    fs::remove(entry);
    ledger.book(-freed);
  }
}

fs::path weight_cache_folder(const protocol::WeightCacheOptions& options) {
  return options.folder.empty() ? xdg_folder("XDG_CACHE_HOME", ".cache") / "cleave/weights"
                                : fs::path(options.folder);
}

void PartitionNote::write(const std::vector<int>& partitions) const try {
  const fs::path folder = weight_cache_folder(cache);
  fs::create_directories(folder);
  std::ofstream(folder / fmt::format("{}-partitions", role))
      << fmt::format("{} {} {}\n", kStoreVersion, cluster_ranks, fmt::join(partitions, " "));
} catch (const std::exception& error) {
  log::info("cannot note this host's ranks for its next start: {}", error.what());
}

std::vector<int> PartitionNote::read() const try {
  std::ifstream file(weight_cache_folder(cache) / fmt::format("{}-partitions", role));
  int version = 0;
  int ranks = 0;
  if (!(file >> version >> ranks) || version != kStoreVersion || ranks != cluster_ranks) return {};
  return {std::istream_iterator<int>(file), {}};
} catch (const Error&) {
  return {};
}

}  // namespace cleave::host

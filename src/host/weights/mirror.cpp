#include "host/weights/mirror.hpp"

#include <algorithm>
#include <cstring>

#include <fcntl.h>

#include "base/byte_size.hpp"
#include "base/log.hpp"

namespace cleave::host {

Mirror::~Mirror() {
  progress_.reset();
  if (fetched_bytes_ > 0)
    log::info("a rank here has fetched {} from the front end", format_byte_size(fetched_bytes_));
}

void Mirror::fetch(const std::set<Piece>& pieces) {
  std::vector<WeightClient::Subject> missing;
  awaited_bytes_ = 0;
  for (const Piece& piece : pieces) {
    if (store_.touch(piece)) continue;
    missing.emplace_back(piece);
    awaited_bytes_ += piece.bytes;
  }
  if (missing.empty()) return;
  progress_.emplace("weights from the front end", 0, awaited_bytes_);
  client_.ask(missing, [&](std::size_t index, WeightClient::Answer answer) {
    accept(std::get<Piece>(missing[index]), std::move(answer));
    return why_full_.empty();
  });
}

void Mirror::read(const checkpoint::TensorEntry& tensor, std::int64_t first_byte, std::span<std::byte> out) {
  for (const Piece& piece : pieces_of(tensor, first_byte, std::ssize(out))) {
    const std::int64_t offset = first_byte - piece.first_byte;
    const std::int64_t bytes = std::min(piece.bytes - offset, std::ssize(out));
    read(piece, offset, out.first(bytes));
    first_byte += bytes;
    out = out.subspan(bytes);
  }
}

void Mirror::read(const Piece& piece, std::int64_t offset, std::span<std::byte> out) {
  const auto read_from_store = [&] {
    return is_checked(piece) &&
           ::pread(store_.file_of(piece).number(), out.data(), out.size(), offset) == std::ssize(out);
  };
  if (read_from_store()) return;
  const std::lock_guard lock(piece_mutexes_[key_of(piece) % piece_mutexes_.size()]);
  if (!read_from_store()) std::memcpy(out.data(), obtain(piece)->data() + offset, out.size());
}

void Mirror::prefetch(const checkpoint::TensorEntry& tensor, std::int64_t first_byte, std::int64_t bytes) {
  const Piece piece = piece_at(tensor, first_byte);
  ::posix_fadvise(store_.file_of(piece).number(), first_byte - piece.first_byte, bytes, POSIX_FADV_WILLNEED);
}

void Mirror::keep(const checkpoint::TensorEntry& tensor) {
  store_.pin();
  for (const Piece& piece : pieces_of(tensor, 0, tensor.bytes)) {
    if (!is_checked(piece)) obtain(piece);
    if (!is_checked(piece))
      throw Error("{} is read from the disk while the model runs, but {}", tensor.name, why_full_);
  }
}

/// A tensor-parallel shard reads only some rows of a matrix, and should not fetch the others for a hash.
std::optional<std::uint64_t> Mirror::hash(const checkpoint::TensorEntry& tensor, std::int64_t matrix) {
  const std::int64_t bytes = tensor.hasher->matrix_bytes();
  const auto is_here = [this](const Piece& piece) { return is_checked(piece); };
  if (std::ranges::all_of(pieces_of(tensor, matrix * bytes, bytes), is_here)) return std::nullopt;
  return client_.ask(protocol::WeightRequest::ForHash{tensor.name, matrix}).hash;
}

bool Mirror::is_checked(const Piece& piece) {
  const std::lock_guard lock(mutex_);
  return checked_.contains(key_of(piece));
}

Mirror::Bytes Mirror::obtain(const Piece& piece) {
  const std::uint64_t key = key_of(piece);
  std::optional<std::string> stored = store_.load(piece);
  if (stored) store_.touch(piece);
  std::unique_lock lock(mutex_);
  if (stored) {
    checked_.insert(key);
    return std::make_shared<const std::string>(std::move(*stored));
  }
  checked_.erase(key);
  for (const auto& [unsaved_key, bytes] : unsaved_) {
    if (unsaved_key == key) return bytes;
  }
  lock.unlock();
  return accept(piece, client_.ask(piece));
}

bool Mirror::save(const Piece& piece, std::string_view bytes) {
  const std::lock_guard lock(save_mutex_);
  try {
    if (why_full_.empty()) store_.save(piece, bytes);
  } catch (const Error& error) {
    why_full_ = error.what();
    log::warning("the rest of a rank's weights will be fetched at every start, as {}", why_full_);
  }
  return why_full_.empty();
}

Mirror::Bytes Mirror::accept(const Piece& piece, WeightClient::Answer answer) {
  constexpr std::size_t kMaxUnsaved = 256;
  if (std::ssize(answer.bytes) != piece.bytes || answer.hash != checksum_of(piece, answer.bytes))
    throw Error("a piece of {} from the front end fails its checksum", piece.tensor);
  auto bytes = std::make_shared<const std::string>(std::move(answer.bytes));
  const bool is_saved = save(piece, *bytes);

  const std::lock_guard lock(mutex_);
  fetched_bytes_ += piece.bytes;
  const std::int64_t counted = std::min(piece.bytes, awaited_bytes_);
  awaited_bytes_ -= counted;
  if (progress_) progress_->advance(counted);
  if (is_saved) {
    checked_.insert(key_of(piece));
  } else {
    unsaved_.emplace_back(key_of(piece), bytes);
    if (unsaved_.size() > kMaxUnsaved) unsaved_.pop_front();
  }
  return bytes;
}

}  // namespace cleave::host

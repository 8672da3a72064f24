#include "checkpoint/read_hasher.hpp"

#include <algorithm>

#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>  // the same hash, on AVX2 or AVX-512 where the processor has it
#endif

#include "base/arithmetic.hpp"

namespace cleave::checkpoint {

void ReadHasher::note(std::int64_t first_byte, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  const std::int64_t end_byte = first_byte + std::ssize(bytes);
  const std::int64_t first_row = ceil_div(first_byte, row_bytes_);
  std::vector<std::uint64_t> hashes;
  for (std::int64_t row = first_row; (row + 1) * row_bytes_ <= end_byte; ++row)
    hashes.push_back(random_bits(XXH3_64bits(&bytes[row * row_bytes_ - first_byte], row_bytes_), row));

  const std::lock_guard lock(mutex_);
  for (std::int64_t index = first_byte / matrix_bytes(); index * matrix_bytes() < end_byte; ++index) {
    Matrix& matrix = matrices_[index];
    if (matrix.rows_seen == matrix_rows_) continue;
    matrix.is_seen.resize(matrix_rows_);
    const std::int64_t top = index * matrix_rows_;
    const std::int64_t end_row = std::min(first_row + std::ssize(hashes), top + matrix_rows_);
    for (std::int64_t row = std::max(first_row, top); row < end_row; ++row) {
      if (matrix.is_seen[row - top]) continue;
      matrix.is_seen[row - top] = true;
      matrix.hash += hashes[row - first_row];
      ++matrix.rows_seen;
    }
    if (matrix.rows_seen == matrix_rows_) matrix.is_seen = std::vector<bool>();
  }
}

std::vector<std::int64_t> ReadHasher::touched_matrices() const {
  std::vector<std::int64_t> indices;
  indices.reserve(matrices_.size());
  for (const auto& [index, matrix] : matrices_) indices.push_back(index);
  return indices;
}

std::uint64_t ReadHasher::finish(std::int64_t matrix, const Read& read) {
  constexpr std::int64_t kBytesAtOnce = 1 << 18;
  const std::int64_t rows_at_once = ceil_div(kBytesAtOnce, row_bytes_);
  const Matrix& state = matrices_[matrix];
  std::vector<std::byte> buffer;
  for (std::int64_t row = 0; state.rows_seen < matrix_rows_; ++row) {
    if (state.rows_seen > 0 && state.is_seen[row]) continue;
    buffer.resize(std::min(rows_at_once, matrix_rows_ - row) * row_bytes_);
    read(matrix * matrix_bytes() + row * row_bytes_, buffer);
  }
  return state.hash;
}

}  // namespace cleave::checkpoint

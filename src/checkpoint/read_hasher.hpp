#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <vector>

namespace cleave::checkpoint {

/// Hashes one tensor's bytes as they are read, while they are still in the processor's cache.
///
/// A matrix's hash is the sum of its rows' hashes, each taken with the row's number. So it depends on the
/// bytes alone, and not on how threads divide the reading. A stack of experts has a hash for each.
class ReadHasher {
 public:
  /// Fills a buffer from this byte of the tensor on, and passes it to `note`.
  using Read = std::function<void(std::int64_t first_byte, std::span<std::byte>)>;

  ReadHasher(std::int64_t matrix_rows, std::int64_t row_bytes)
      : matrix_rows_(matrix_rows), row_bytes_(row_bytes) {}

  std::int64_t row_bytes() const { return row_bytes_; }
  std::int64_t matrix_bytes() const { return matrix_rows_ * row_bytes_; }

  /// Takes in the whole rows among `bytes` that it has not seen before. Safe on any thread.
  void note(std::int64_t first_byte, std::span<const std::byte> bytes);
  /// The matrices of which any byte has been noted, once the reading is over.
  std::vector<std::int64_t> touched_matrices() const;
  /// Whether all of a matrix's rows have been noted.
  bool has_seen(std::int64_t matrix) const {
    return matrices_.contains(matrix) && matrices_.at(matrix).rows_seen == matrix_rows_;
  }
  /// Returns a matrix's hash, after reading any rows not yet seen, such as other tensor-parallel shards'.
  std::uint64_t finish(std::int64_t matrix, const Read& read);
  /// What is read from now on is hashed afresh.
  void forget() { matrices_.clear(); }

 private:
  struct Matrix {
    std::uint64_t hash = 0;
    std::int64_t rows_seen = 0;
    std::vector<bool> is_seen;  // only until all are
  };

  std::int64_t matrix_rows_;
  std::int64_t row_bytes_;
  std::mutex mutex_;
  std::map<std::int64_t, Matrix> matrices_;
};

}  // namespace cleave::checkpoint

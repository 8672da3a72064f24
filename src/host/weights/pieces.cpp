#include "host/weights/pieces.hpp"

#include <algorithm>

#include <xxhash.h>

#include "base/arithmetic.hpp"

namespace cleave::host {

Piece piece_at(const checkpoint::TensorEntry& tensor, std::int64_t byte) {
  constexpr std::int64_t kLeastExpertBytes = 4096;  // a smaller slice would waste most of a disk block
  const bool is_stack = tensor.shape.size() > 2 && tensor.shape.front() > 0 &&
                        tensor.bytes / tensor.shape.front() >= kLeastExpertBytes;
  const std::int64_t slice_bytes = is_stack ? tensor.bytes / tensor.shape.front() : tensor.bytes;
  expect(byte >= 0 && byte < tensor.bytes, "a byte inside the tensor");
  const std::int64_t within_slice = byte % slice_bytes / Piece::kMaxBytes * Piece::kMaxBytes;
  return {tensor.name, byte - byte % slice_bytes + within_slice,
          std::min(Piece::kMaxBytes, slice_bytes - within_slice)};
}

std::vector<Piece> pieces_of(const checkpoint::TensorEntry& tensor, std::int64_t first_byte,
                             std::int64_t bytes) {
  std::vector<Piece> pieces;
  for (std::int64_t byte = first_byte; byte < first_byte + bytes;) {
    const Piece& piece = pieces.emplace_back(piece_at(tensor, byte));
    byte = piece.first_byte + piece.bytes;
  }
  return pieces;
}

std::uint64_t key_of(const Piece& piece) {
  return random_bits(XXH3_64bits(piece.tensor.data(), piece.tensor.size()), piece.first_byte);
}

std::uint64_t checksum_of(const Piece& piece, std::string_view bytes) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), key_of(piece));
}

}  // namespace cleave::host

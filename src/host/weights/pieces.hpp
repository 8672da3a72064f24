#pragma once

#include <string_view>

#include "checkpoint/safetensors_file.hpp"
#include "protocol/weight_messages.hpp"

namespace cleave::host {

using protocol::Piece;

/// The piece that has this byte of the tensor. No piece spans two experts of a stack.
Piece piece_at(const checkpoint::TensorEntry& tensor, std::int64_t byte);
/// Those that cover a range of its bytes.
std::vector<Piece> pieces_of(const checkpoint::TensorEntry& tensor, std::int64_t first_byte,
                             std::int64_t bytes);

/// A hash of a piece's place in the model, which names it on disk.
std::uint64_t key_of(const Piece& piece);
/// It covers the place too, so the bytes of another piece fail it.
std::uint64_t checksum_of(const Piece& piece, std::string_view bytes);

}  // namespace cleave::host

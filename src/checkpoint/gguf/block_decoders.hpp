#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "tensor/stored_matrix.hpp"

namespace cleave::checkpoint {

/// Fills a buffer from this byte of a tensor on. Safe on any thread.
using ReadBytes = std::function<void(std::int64_t first_byte, std::span<std::byte>)>;

/// A tensor of one of ggml's quantised types that Cleave reads; `cols` is a whole number of its blocks. Whole
/// rows are always read. A scale that is not finite is then an error, which begins with `name`.
StoredMatrix decode_matrix(std::uint32_t ggml_type, std::int64_t rows, std::int64_t cols, ReadBytes read,
                           std::string name);

}  // namespace cleave::checkpoint

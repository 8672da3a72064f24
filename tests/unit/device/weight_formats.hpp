#pragma once

#include <array>
#include <cmath>
#include <string>

#include <fmt/core.h>

#include "base/arithmetic.hpp"
#include "cpu/kernel_table.hpp"
#include "device/matrix.hpp"
#include "tensor/weight.hpp"

namespace cleave {

inline constexpr int kSeveralBlocks = 2 * cpu::kBlockInputs + 37;

inline constexpr std::array<WeightFormat, 6> kQuantizedFormats = {{
    {WeightEncoding::int8, true},
    {WeightEncoding::float8, true},
    {WeightEncoding::mxfp4, true},
    {WeightEncoding::int8, false},
    {WeightEncoding::float8, false},
    {WeightEncoding::mxfp4, false},
}};

/// `byte_at(row, index)` and `scale_at(row, index)` give the contents.
template <typename ByteAt, typename ScaleAt>
StoredMatrix quantized(WeightEncoding encoding, int rows, int cols, const ByteAt& byte_at,
                       const ScaleAt& scale_at) {
  CodeSource source{1, scale_block(encoding)};
  const auto bytes = Grid<std::uint8_t>::of(rows, static_cast<int>(value_bytes(encoding, cols)), byte_at);
  const auto scales = Matrix::of(
      rows, static_cast<int>(source.blocks_in(cols)) * info_of(encoding).scales_per_block(), scale_at);
  source.read = [=](const Region& region) {
    const auto part = [&](const auto& grid) { return grid.slice_rows(region.first_row, region.rows).values; };
    return Codes{part(bytes), part(scales)};
  };
  return StoredMatrix::quantized(rows, cols, encoding, source);
}

/// Any code but NaN, with scales that differ from block to block.
inline StoredMatrix random_codes(WeightEncoding encoding, int rows, int cols, std::uint64_t key = 0) {
  std::uint64_t used = 0;
  const auto byte_at = [&](int, int) {
    const auto byte = static_cast<std::uint8_t>(random_bits(key, used++));
    return encoding == WeightEncoding::float8 && (byte & 0x7F) == 0x7F ? 0 : byte;
  };
  return quantized(encoding, rows, cols, byte_at, [&](int, int) {
    const int bits = static_cast<int>(random_bits(key, used++) % 600);
    return encoding == WeightEncoding::mxfp4 ? std::ldexp(1.0F, bits % 6 - 9)
                                             : 1e-6F * static_cast<float>(bits + 10);
  });
}

inline Matrix values_of(const StoredMatrix& stored) {
  Matrix matrix(static_cast<int>(stored.rows), static_cast<int>(stored.cols));
  stored.read(0, matrix.values);
  return matrix;
}

inline std::string describe(WeightFormat format) {
  return fmt::format("{} {}", format.exact ? "exact" : "fast", name_of(format.encoding));
}

/// The type that a matmul may round its activations to.
inline DType activation_type_of(WeightFormat format) {
  if (format.exact) return DType::float32;
  if (format.encoding == WeightEncoding::float8) return DType::bfloat16;
  return format.encoding == WeightEncoding::mxfp4 ? DType::int8 : dtype_of(format.encoding);
}

/// For a `weight` that `format` holds exactly.
inline Reference reference_matmul(const Matrix& x, const Matrix& weight, WeightFormat format,
                                  std::span<const float> bias = {}) {
  return bounded_matmul(x, weight, activation_type_of(format), bias);
}

}  // namespace cleave

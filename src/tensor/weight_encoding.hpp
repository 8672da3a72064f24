#pragma once

#include <cstdint>
#include <string_view>

#include "base/arithmetic.hpp"
#include "base/dtype.hpp"

// How the values of a weight matrix are stored. A new encoding is an enumerator, a decoder, a row of
// kEncodings, a row of kernels in cpu/kernels/table.cpp, and for GPUs a case in
// cuda/kernels/weight_formats.cuh.
namespace cleave::inline tensor {

/// The first four are the DTypes, in their order. A quantised value is a code times a scale.
enum class WeightEncoding : std::uint8_t { float32, bfloat16, float16, int8, float8, mxfp4 };

enum class ScaleType : std::uint8_t { none, float32, e8m0 };

float from_e4m3(std::uint8_t bits);
float from_e2m1(std::uint8_t bits);
/// A power of two, or NaN.
float from_e8m0(std::uint8_t bits);
bool is_e8m0(float value);

// A decoder gives one code of a row, unscaled. Of two codes in a byte, the first is the low nibble.
inline float decode_int8(const std::uint8_t* row, std::int64_t i) { return static_cast<std::int8_t>(row[i]); }
inline float decode_e4m3(const std::uint8_t* row, std::int64_t i) { return from_e4m3(row[i]); }
inline float decode_e2m1(const std::uint8_t* row, std::int64_t i) {
  return from_e2m1(row[i / 2] >> i % 2 * 4);
}

struct EncodingInfo {
  const char* name;
  /// `unit_values` values take `unit_bytes`: the bits of a value as a ratio, as they need not be whole.
  int unit_values, unit_bytes;
  DType activation_type;  // what a matmul may round its activations to, unless it must be exact
  ScaleType scale_type = ScaleType::none;  // as a Device holds it
  int scale_block = 0;                     // the values of a row that share a scale; 0 is the whole row
  float (*decode)(const std::uint8_t* row, std::int64_t i) = nullptr;
};

/// By WeightEncoding. Kernels, on a CPU or a GPU, read it only in constant expressions.
inline constexpr EncodingInfo kEncodings[] = {
    {"float32", 1, 4, DType::float32},
    {"bfloat16", 1, 2, DType::bfloat16},
    {"float16", 1, 2, DType::float16},
    {"int8", 1, 1, DType::int8, ScaleType::float32, 0, decode_int8},
    {"float8", 1, 1, DType::bfloat16, ScaleType::float32, 128, decode_e4m3},  // bfloat16 holds all of E4M3
    {"mxfp4", 2, 1, DType::int8, ScaleType::e8m0, 32, decode_e2m1},
};
constexpr int kEncodingCount = sizeof kEncodings / sizeof kEncodings[0];

constexpr const EncodingInfo& info_of(WeightEncoding encoding) {
  return kEncodings[static_cast<int>(encoding)];
}
constexpr std::string_view name_of(WeightEncoding encoding) { return info_of(encoding).name; }
constexpr int scale_block(WeightEncoding encoding) { return info_of(encoding).scale_block; }
constexpr bool is_quantized(WeightEncoding encoding) {
  return info_of(encoding).scale_type != ScaleType::none;
}
constexpr int size_of(ScaleType type) {
  return type == ScaleType::float32 ? 4 : type == ScaleType::e8m0 ? 1 : 0;
}

/// The size of `count` values, without their scales.
constexpr std::int64_t value_bytes(WeightEncoding encoding, std::int64_t count) {
  return ceil_div(count, info_of(encoding).unit_values) * info_of(encoding).unit_bytes;
}

constexpr WeightEncoding encoding_of(DType type) { return static_cast<WeightEncoding>(type); }
static_assert(encoding_of(DType::int8) == WeightEncoding::int8);
/// Only for the encodings that are DTypes.
constexpr DType dtype_of(WeightEncoding encoding) { return static_cast<DType>(encoding); }

}  // namespace cleave::inline tensor

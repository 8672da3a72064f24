#pragma once

#include <cstdint>
#include <string_view>

#include "base/arithmetic.hpp"
#include "base/dtype.hpp"
#include "tensor/code_tables.hpp"

// How the values of a weight matrix are held. A quantised row is cut into blocks, and a block into groups:
//
//     value = level of the code * group's scale * block's scale - group's minimum * block's minimum
//
// A scale or a minimum that an encoding lacks counts as 1, and if it has neither minimum nothing is
// subtracted. A group's minimum without a block's is a zero point: it is multiplied by the block's scale.
//
// The CPU's kernels are generated from kEncodings, so a new encoding of small integers is an enumerator and a
// row. A GPU needs a case in cuda/kernels/weight_formats.cuh.
namespace cleave::inline tensor {

/// The first four are the DTypes, in their order. From mxfp4 on, levels are small integers.
enum class WeightEncoding : std::uint8_t {
  // clang-format off
  float32, bfloat16, float16, int8, float8,
  mxfp4, nvfp4, int4, int4_zp32, int4_zp128,
  q4_0, q4_1, q5_0, q5_1, q8_0, q2_k, q3_k, q4_k, q5_k, q6_k,
  iq4_nl, iq4_xs, iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s,
  // clang-format on
};

/// The type of a scale or a minimum, as a Device holds it.
enum class ScaleType : std::uint8_t {
  // clang-format off
  none, float32, float16, bfloat16, e8m0, e4m3, uint4, uint6, uint8, int6, int8,
  // clang-format on
  odd4,  // 1, 3 and so on to 31
  row,   // a float32 that is the same in all the blocks of a row, and is held once
};

constexpr int bits_of(ScaleType type) {
  constexpr int kBits[] = {0, 32, 16, 16, 8, 8, 4, 6, 8, 6, 8, 4, 0};
  return kBits[static_cast<int>(type)];
}
constexpr int size_of(ScaleType type) { return bits_of(type) / 8; }

float from_e4m3(std::uint8_t bits);
float from_e2m1(std::uint8_t bits);
/// A power of two, or NaN.
float from_e8m0(std::uint8_t bits);
bool is_e8m0(float value);

/// What codes stand for. Eight bits are a signed byte, or E4M3 in float8.
struct CodeSet {
  int bits;
  int zero = 0;         // the level is the code less this,
  LevelTable table{};   // or else an entry of this,
  float unit = 1;       // times this power of two
  Codebook codebook{};  // if it has entries, the codes come from there

  constexpr bool has_table() const { return table.levels[1] != 0; }
  /// In units.
  constexpr int level(int code) const {
    return bits == 8 ? static_cast<std::int8_t>(code) : has_table() ? table.levels[code] : code - zero;
  }
};

/// What the values of a block, or of a group, share.
struct Scaling {
  int values = 0;  // for a block, 0 is the whole row
  ScaleType scale = ScaleType::none;
  ScaleType minimum = ScaleType::none;

  constexpr int count() const { return (scale != ScaleType::none) + (minimum != ScaleType::none); }
  constexpr int bits() const { return bits_of(scale) + bits_of(minimum); }
};

struct EncodingInfo {
  const char* name;
  CodeSet codes;
  Scaling block{};
  Scaling group{block.values};
  DType activation_type = DType::int8;  // what a matmul may round its activations to, unless it must be exact

  constexpr int groups() const { return block.values > 0 ? block.values / group.values : 1; }
  constexpr bool has_minimum() const {
    return block.minimum != ScaleType::none || group.minimum != ScaleType::none;
  }
  /// A block's scales, as `Codes` lists them: its own scale and minimum, and then each group's.
  constexpr int scales_per_block() const { return block.count() + groups() * group.count(); }
  /// The memory of a block's codes and scales on a Device.
  constexpr int block_bits() const {
    const Codebook& book = codes.codebook;
    const int code_bits = book.values > 0 ? block.values + block.values / book.values * book.index_bits
                                          : block.values * codes.bits;
    return code_bits + block.bits() + groups() * group.bits();
  }
};

namespace encodings {
using enum ScaleType;

/// By WeightEncoding. Kernels, on a CPU or a GPU, read it only in constant expressions. GGUF's super-blocks
/// of 256 are held as two blocks, since matrices are cut at multiples of 128.
inline constexpr EncodingInfo kEncodings[] = {
    {"float32", {32}, {}, {}, DType::float32},
    {"bfloat16", {16}, {}, {}, DType::bfloat16},
    {"float16", {16}, {}, {}, DType::float16},
    {"int8", {8}, {0, float32}},
    {"float8", {8}, {128, float32}, {128}, DType::bfloat16},  // bfloat16 holds all of E4M3
    {"mxfp4", {4, 0, kDoubledE2m1, 0.5}, {32, e8m0}},
    {"nvfp4", {4, 0, kDoubledE2m1, 0.5}, {32, row}, {16, e4m3}},
    {"int4", {4, 8}, {32, bfloat16}},
    {"int4 with zero points", {4}, {32, float32}, {32, none, uint8}},
    {"int4 with zero points", {4}, {128, float32}, {128, none, uint8}},
    {"Q4_0", {4, 8}, {32, float16}},
    {"Q4_1", {4}, {32, float16, float16}},
    {"Q5_0", {5, 16}, {32, float16}},
    {"Q5_1", {5}, {32, float16, float16}},
    {"Q8_0", {8}, {32, float16}},
    {"Q2_K", {2}, {128, float16, float16}, {16, uint4, uint4}},
    {"Q3_K", {3, 4}, {128, float16}, {16, int6}},
    {"Q4_K", {4}, {128, float16, float16}, {32, uint6, uint6}},
    {"Q5_K", {5}, {128, float16, float16}, {32, uint6, uint6}},
    {"Q6_K", {6, 32}, {128, float16}, {16, int8}},
    {"IQ4_NL", {4, 0, kIq4Levels}, {32, float16}},
    {"IQ4_XS", {4, 0, kIq4Levels}, {128, float16}, {32, int6}},
    {"IQ2_XXS", {4, 0, kIq2Levels, 0.125, {kIq2XxsEntries, 8, 8}}, {128, float16}, {32, odd4}},
    {"IQ2_XS", {4, 0, kIq2Levels, 0.125, {kIq2XsEntries, 9, 8}}, {128, float16}, {16, odd4}},
    {"IQ2_S", {4, 0, kIq2Levels, 0.125, {kIq2SEntries, 10, 8}}, {128, float16}, {16, odd4}},
    {"IQ3_XXS", {4, 0, kIq3XxsLevels, 0.25, {kIq3XxsEntries, 8, 4}}, {128, float16}, {32, odd4}},
    {"IQ3_S", {4, 0, kIq3SLevels, 1, {kIq3SEntries, 9, 4}}, {128, float16}, {32, odd4}},
};
}  // namespace encodings

constexpr int kEncodingCount = sizeof encodings::kEncodings / sizeof(EncodingInfo);
static_assert(kEncodingCount == static_cast<int>(WeightEncoding::iq3_s) + 1);

constexpr const EncodingInfo& info_of(WeightEncoding encoding) {
  return encodings::kEncodings[static_cast<int>(encoding)];
}
constexpr std::string_view name_of(WeightEncoding encoding) { return info_of(encoding).name; }
constexpr int scale_block(WeightEncoding encoding) { return info_of(encoding).block.values; }
constexpr bool is_quantized(WeightEncoding encoding) {
  return info_of(encoding).block.scale != ScaleType::none;
}

/// The size of `count` values in `Codes`, without their scales. Four-bit codes are two to a byte, the low
/// nibble first, and other codes have a byte each. With a codebook, each four are a `codebook_word`.
constexpr std::int64_t value_bytes(WeightEncoding encoding, std::int64_t count) {
  const CodeSet& codes = info_of(encoding).codes;
  if (codes.codebook.values > 0) return 2 * ceil_div(count, 4);
  return codes.bits == 4 ? ceil_div(count, 2) : count * ceil_div(codes.bits, 8);
}

/// The `index`th value of a row of codes, given the scales of its block.
float decode(WeightEncoding encoding, const std::uint8_t* row, std::int64_t index, const float* scales);

constexpr WeightEncoding encoding_of(DType type) { return static_cast<WeightEncoding>(type); }
static_assert(encoding_of(DType::int8) == WeightEncoding::int8);
/// Only for the encodings that are DTypes.
constexpr DType dtype_of(WeightEncoding encoding) { return static_cast<DType>(encoding); }

}  // namespace cleave::inline tensor

#include "tensor/weight_encoding.hpp"

#include <bit>
#include <cmath>

namespace cleave::inline tensor {
namespace {

unsigned code_at(const CodeSet& codes, const std::uint8_t* row, std::int64_t index) {
  const Codebook& book = codes.codebook;
  if (book.values == 0) return codes.bits == 4 ? row[index / 2] >> index % 2 * 4 & 0xF : row[index];
  const unsigned word = row[index / 4 * 2] | row[index / 4 * 2 + 1] << 8;
  const std::uint32_t entry = book.entries[word & ((1U << book.index_bits) - 1)];
  const unsigned sign = word >> (kCodebookSignShift + index % 4) & 1;
  return (entry >> (index % 4 * 8 + (index & (book.values - 1) & 4)) & 7) | sign << 3;
}

float level_at(WeightEncoding encoding, const std::uint8_t* row, std::int64_t index) {
  if (encoding == WeightEncoding::float8) return from_e4m3(row[index]);
  const CodeSet& codes = info_of(encoding).codes;
  return static_cast<float>(codes.level(static_cast<int>(code_at(codes, row, index)))) * codes.unit;
}

}  // namespace

float from_e4m3(std::uint8_t bits) {
  if ((bits & 0x7F) == 0x7F) return NAN;
  // Moved into a float16, whose exponent is biased by 8 more, subnormals stay subnormal.
  return from_float16((bits & 0x80) << 8 | (bits & 0x7F) << 7) * 0x1p8F;
}

float from_e2m1(std::uint8_t bits) { return static_cast<float>(kDoubledE2m1.levels[bits & 0xF]) / 2; }

float from_e8m0(std::uint8_t bits) {
  if (bits == 0xFF) return NAN;
  return bits == 0 ? 0x1p-127F : std::bit_cast<float>(std::uint32_t{bits} << 23);
}

bool is_e8m0(float value) { return from_e8m0(std::bit_cast<std::uint32_t>(value) >> 23) == value; }

float decode(WeightEncoding encoding, const std::uint8_t* row, std::int64_t index, const float* scales) {
  const EncodingInfo& info = info_of(encoding);
  const float level = level_at(encoding, row, index);
  if (info.scales_per_block() == 1) return level * scales[0];
  const float* group =
      scales + info.block.count() + index % info.block.values / info.group.values * info.group.count();
  const float value = level * (info.group.scale != ScaleType::none ? *group++ : 1) * scales[0];
  if (!info.has_minimum()) return value;
  return value - (info.group.minimum != ScaleType::none ? *group : 1) * scales[info.block.count() - 1];
}

}  // namespace cleave::inline tensor

#include "tensor/weight_encoding.hpp"

#include <array>
#include <bit>
#include <cmath>

namespace cleave::inline tensor {

float from_e4m3(std::uint8_t bits) {
  if ((bits & 0x7F) == 0x7F) return NAN;
  // Moved into a float16, whose exponent is biased by 8 more, subnormals stay subnormal.
  return from_float16((bits & 0x80) << 8 | (bits & 0x7F) << 7) * 0x1p8F;
}

float from_e2m1(std::uint8_t bits) {
  constexpr std::array<float, 8> kMagnitudes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return (bits & 8) != 0 ? -kMagnitudes[bits & 7] : kMagnitudes[bits & 7];
}

float from_e8m0(std::uint8_t bits) {
  if (bits == 0xFF) return NAN;
  return bits == 0 ? 0x1p-127F : std::bit_cast<float>(std::uint32_t{bits} << 23);
}

bool is_e8m0(float value) { return from_e8m0(std::bit_cast<std::uint32_t>(value) >> 23) == value; }

}  // namespace cleave::inline tensor

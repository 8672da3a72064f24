#include "base/dtype.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.hpp"

namespace cleave::inline base {
namespace {

constexpr std::array<std::string_view, 4> kNames = {"float32", "bfloat16", "float16", "int8"};

std::uint32_t shift_right_rounding(std::uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

template <float (*convert)(std::uint16_t)>
void widen_halves(const std::byte* values, std::span<float> out) {
  // The compiler vectorises only a loop whose length it knows.
  std::array<std::uint16_t, 16> run{};
  std::size_t done = 0;
  for (; done + run.size() <= out.size(); done += run.size(), values += sizeof run) {
    std::memcpy(run.data(), values, sizeof run);
    for (std::size_t i = 0; i < run.size(); ++i) out[done + i] = convert(run[i]);
  }
  for (; done < out.size(); ++done, values += sizeof run[0]) {
    std::memcpy(run.data(), values, sizeof run[0]);
    out[done] = convert(run[0]);
  }
}

}  // namespace

std::string_view name_of(DType type) { return kNames.at(static_cast<std::size_t>(type)); }

std::optional<DType> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<DType>(found - kNames.begin());
}

float from_bfloat16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

float from_float16(std::uint16_t bits) {
  const std::uint32_t magnitude = bits & 0x7FFFU;
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  std::uint32_t wide = (magnitude << 13) + ((127U - 15) << 23);
  if (magnitude < 0x0400) wide = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  if (magnitude >= 0x7C00) wide |= 0x7F800000;
  return std::bit_cast<float>(sign | wide);
}

std::uint16_t to_bfloat16(float value) {
  return std::isnan(value) ? 0x7FC0 : shift_right_rounding(std::bit_cast<std::uint32_t>(value), 16);
}

std::uint16_t to_float16(float value) {
  if (std::isnan(value)) return 0x7E00;
  const std::uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::abs(value);
  if (magnitude < 0x1p-14F) return sign | static_cast<std::uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  const std::uint32_t rebiased = std::bit_cast<std::uint32_t>(magnitude) - ((127U - 15) << 23);
  return sign | std::min(shift_right_rounding(rebiased, 13), 0x7C00U);
}

void widen(DType type, const std::byte* values, std::span<float> out) {
  expect(!is_quantized(type), "a floating type");
  if (type == DType::float32) std::memcpy(out.data(), values, out.size_bytes());
  if (type == DType::bfloat16) widen_halves<from_bfloat16>(values, out);
  if (type == DType::float16) widen_halves<from_float16>(values, out);
}

float round_to(DType type, float value) {
  expect(!is_quantized(type), "a floating type");
  if (type == DType::bfloat16) return from_bfloat16(to_bfloat16(value));
  if (type == DType::float16) return from_float16(to_float16(value));
  return value;
}

}  // namespace cleave::inline base

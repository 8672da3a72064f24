#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace cleave::inline base {

/// The last three are quantised: int8 comes with a scale for each row, and float8 (E4M3) and mxfp4 (E2M1)
/// with one for each block of a row. Only weights have those two types.
enum class DType : std::uint8_t { float32, bfloat16, float16, int8, float8, mxfp4 };

constexpr bool is_quantized(DType type) { return type >= DType::int8; }

/// The values of a row that share a scale, or 0 for all of them.
constexpr int scale_block(DType type) {
  switch (type) {
    case DType::float8: return 128;
    case DType::mxfp4: return 32;
    default: return 0;
  }
}

/// The room for so many values, without their scales.
constexpr std::int64_t value_bytes(DType type, std::int64_t count) {
  switch (type) {
    case DType::float32: return 4 * count;
    case DType::bfloat16:
    case DType::float16: return 2 * count;
    case DType::mxfp4: return (count + 1) / 2;
    default: return count;
  }
}

constexpr std::int64_t size_of(DType type) { return value_bytes(type, 1); }

std::string_view name_of(DType type);
std::optional<DType> dtype_named(std::string_view name);

// Narrowing rounds to nearest, ties to even.
float from_bfloat16(std::uint16_t bits);
float from_float16(std::uint16_t bits);
std::uint16_t to_bfloat16(float value);
std::uint16_t to_float16(float value);

float from_float8(std::uint8_t bits);
float from_float4(std::uint8_t bits);
/// E8M0, the type of mxfp4's scales: a power of two, or NaN.
float from_exponent(std::uint8_t bits);
/// Whether `value` is one of those powers.
bool is_exponent(float value);

/// Reads `out.size()` values of a floating type.
void widen(DType type, const std::byte* values, std::span<float> out);
/// The nearest value that a floating type can hold.
float round_to(DType type, float value);

}  // namespace cleave::inline base

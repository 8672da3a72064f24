#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace cleave::inline base {

/// The element type of activations, the KV cache and rows on the wire. A row of int8 has one scale. Weights
/// have a WeightEncoding instead.
enum class DType : std::uint8_t { float32, bfloat16, float16, int8 };

constexpr int kFloatingDTypes = static_cast<int>(DType::int8);

constexpr bool is_quantized(DType type) { return type == DType::int8; }
constexpr std::int64_t size_of(DType type) {
  return type == DType::float32 ? 4 : type == DType::int8 ? 1 : 2;
}

std::string_view name_of(DType type);
std::optional<DType> dtype_named(std::string_view name);

// Narrowing rounds to nearest, ties to even.
float from_bfloat16(std::uint16_t bits);
float from_float16(std::uint16_t bits);
std::uint16_t to_bfloat16(float value);
std::uint16_t to_float16(float value);

/// Reads `out.size()` values of a floating type.
void widen(DType type, const std::byte* values, std::span<float> out);
/// The nearest value that a floating type can hold.
float round_to(DType type, float value);

}  // namespace cleave::inline base

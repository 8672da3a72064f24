#pragma once

#include <cstdint>
#include <utility>

// The compiler's own vector types, at the width that the including header has chosen.
namespace cleave::cpu::CLEAVE_ISA {

constexpr int kLanes = CLEAVE_VECTOR_BYTES / 4;

using Floats = float __attribute__((vector_size(CLEAVE_VECTOR_BYTES)));
using Ints = std::int32_t __attribute__((vector_size(CLEAVE_VECTOR_BYTES)));
using Words = std::uint32_t __attribute__((vector_size(CLEAVE_VECTOR_BYTES)));
using Halves = std::uint16_t __attribute__((vector_size(CLEAVE_VECTOR_BYTES / 2)));
using Bytes = std::int8_t __attribute__((vector_size(CLEAVE_VECTOR_BYTES / 4)));
using ByteTable = std::int8_t __attribute__((vector_size(16)));

template <typename To, typename From>
inline To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

template <typename T>
inline T load(const void* address) {
  T value;
  __builtin_memcpy(&value, address, sizeof value);
  return value;
}

/// For inner loops: ThreadSanitizer checks a word three times as fast if it is known to be aligned.
template <typename T>
inline T load_aligned(const void* address) {
  return load<T>(__builtin_assume_aligned(address, alignof(T)));
}

template <typename T>
inline void store(void* address, T value) {
  __builtin_memcpy(address, &value, sizeof value);
}

// Subtracting zero, unlike adding it, keeps every value as it is, so these compile to plain broadcasts.
inline Floats splat(float value) { return value - Floats{}; }
inline Ints splat(std::int32_t value) { return value - Ints{}; }

/// Exchanges lanes that are `distance` apart, a power of two.
template <int distance, typename Vector>
inline Vector swap_lanes(Vector x) {
  return [x]<int... lane>(std::integer_sequence<int, lane...>) {
    return __builtin_shufflevector(x, x, (lane ^ distance)...);
  }(std::make_integer_sequence<int, kLanes>{});
}

}  // namespace cleave::cpu::CLEAVE_ISA

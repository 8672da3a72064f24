#pragma once

#define CLEAVE_VECTOR_BYTES 32
#define CLEAVE_HAS_FLOAT16_CONVERSION
#define CLEAVE_HAS_INT8_DOT
#define CLEAVE_HAS_BYTE_PACKING

#include <immintrin.h>

#include "cpu/simd/vectors.hpp"

// What the 256-bit instruction sets share: all but their integer dots.
namespace cleave::cpu::CLEAVE_ISA {

constexpr int kRegisters = 16;

inline Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm256_fmadd_ps(a, b, sum); }

inline Floats widen_float16(Halves halves) { return _mm256_cvtph_ps(bits_as<__m128i>(halves)); }

inline Halves narrow_float16(Floats values) {
  return bits_as<Halves>(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

/// Narrows four vectors to one of bytes, in order.
inline Ints pack_bytes(const Ints (&parts)[4]) {
  const __m256i low = _mm256_packs_epi32(bits_as<__m256i>(parts[0]), bits_as<__m256i>(parts[1]));
  const __m256i high = _mm256_packs_epi32(bits_as<__m256i>(parts[2]), bits_as<__m256i>(parts[3]));
  const auto bytes = bits_as<Ints>(_mm256_packs_epi16(low, high));  // each 128 bits are packed on their own
  return __builtin_shufflevector(bytes, bytes, 0, 4, 1, 5, 2, 6, 3, 7);
}

/// Replaces each byte, which is below 16, by that entry of the table.
inline Ints look_up_bytes(ByteTable table, Words indices) {
  const __m256i tables = _mm256_broadcastsi128_si256(bits_as<__m128i>(table));
  return bits_as<Ints>(_mm256_shuffle_epi8(tables, bits_as<__m256i>(indices)));
}

}  // namespace cleave::cpu::CLEAVE_ISA

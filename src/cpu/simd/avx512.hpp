#pragma once

#define CLEAVE_VECTOR_BYTES 64
#define CLEAVE_HAS_FLOAT16_CONVERSION
#define CLEAVE_HAS_INT8_DOT
#define CLEAVE_HAS_BYTE_PACKING

#include <immintrin.h>

#include "cpu/simd/vectors.hpp"

namespace cleave::cpu::CLEAVE_ISA {

constexpr int kRegisters = 32;

inline Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm512_fmadd_ps(a, b, sum); }

// g++ 12 warns of an uninitialised value inside the unmasked forms of some intrinsics.
constexpr __mmask16 kAllLanes = 0xFFFF;

inline Floats widen_float16(Halves halves) {
  return _mm512_maskz_cvtph_ps(kAllLanes, bits_as<__m256i>(halves));
}

inline Halves narrow_float16(Floats values) {
  return bits_as<Halves>(_mm512_maskz_cvtps_ph(kAllLanes, values, _MM_FROUND_TO_NEAREST_INT));
}

constexpr int kInt8WeightOffset = 128;  // VNNI multiplies unsigned bytes by signed ones

/// Adds four byte products to each lane.
inline Ints dot_int8(Ints weights, Ints inputs, Ints sum) {
  return bits_as<Ints>(
      _mm512_dpbusd_epi32(bits_as<__m512i>(sum), bits_as<__m512i>(weights), bits_as<__m512i>(inputs)));
}

/// Narrows four vectors to one of bytes, in order.
inline Ints pack_bytes(const Ints (&parts)[4]) {
  const __m512i low = _mm512_packs_epi32(bits_as<__m512i>(parts[0]), bits_as<__m512i>(parts[1]));
  const __m512i high = _mm512_packs_epi32(bits_as<__m512i>(parts[2]), bits_as<__m512i>(parts[3]));
  const auto bytes = bits_as<Ints>(_mm512_packs_epi16(low, high));  // each 128 bits are packed on their own
  return __builtin_shufflevector(bytes, bytes, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
}

/// Replaces each byte, which is below 16, by that entry of the table.
inline Ints look_up_bytes(ByteTable table, Words indices) {
  const __m512i tables = _mm512_maskz_broadcast_i32x4(kAllLanes, bits_as<__m128i>(table));
  return bits_as<Ints>(_mm512_shuffle_epi8(tables, bits_as<__m512i>(indices)));
}

}  // namespace cleave::cpu::CLEAVE_ISA

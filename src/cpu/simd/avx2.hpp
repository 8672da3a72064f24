#pragma once

#define CLEAVE_VECTOR_BYTES 32
#define CLEAVE_HAS_FLOAT16_CONVERSION
#define CLEAVE_HAS_INT8_DOT

#include <immintrin.h>

#include "cpu/simd/vectors.hpp"

namespace cleave::cpu::CLEAVE_ISA {

constexpr int kRegisters = 16;

inline Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm256_fmadd_ps(a, b, sum); }

inline Floats widen_float16(Halves halves) { return _mm256_cvtph_ps(bits_as<__m128i>(halves)); }

inline Halves narrow_float16(Floats values) {
  return bits_as<Halves>(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

/// What is added to an int8 weight when it is packed.
constexpr int kInt8WeightOffset = 0;

/// Adds four byte products to each lane. The multiplier wants one side unsigned and saturates at 16 bits,
/// so the weights' signs move to the other side: two products of at most 127 * 127 fit.
inline Ints dot_int8(Ints weights, Ints inputs, Ints sum) {
  const auto w = bits_as<__m256i>(weights);
  const __m256i pairs =
      _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(bits_as<__m256i>(inputs), w));
  return sum + bits_as<Ints>(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}

/// The same for weights from 0 to 127, into two 16-bit sums in each lane. These may wrap on the way.
inline Ints dot_small(Ints weights, Ints inputs, Ints sums) {
  const __m256i pairs = _mm256_maddubs_epi16(bits_as<__m256i>(weights), bits_as<__m256i>(inputs));
  return bits_as<Ints>(_mm256_add_epi16(bits_as<__m256i>(sums), pairs));
}

inline Ints total_of_small(Ints sums) {
  return bits_as<Ints>(_mm256_madd_epi16(bits_as<__m256i>(sums), _mm256_set1_epi16(1)));
}

/// Replaces each byte, which is below 16, by that entry of the table.
inline Ints look_up_bytes(ByteTable table, Words indices) {
  const __m256i tables = _mm256_broadcastsi128_si256(bits_as<__m128i>(table));
  return bits_as<Ints>(_mm256_shuffle_epi8(tables, bits_as<__m256i>(indices)));
}

}  // namespace cleave::cpu::CLEAVE_ISA

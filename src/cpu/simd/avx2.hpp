#pragma once

#define CLEAVE_HAS_SATURATING_DOT

#include "cpu/simd/avx.hpp"

// The byte multiplier takes one unsigned side, and adds neighbouring products in 16 bits, which saturate.
namespace cleave::cpu::CLEAVE_ISA {

constexpr int kInt8WeightOffset = 0;

/// Keeps g++ from regrouping a chain of integer additions into a tree, for which there are too few registers.
inline Ints settled(Ints sum) {
#ifdef __AVX2__
  asm("" : "+x"(sum));
#endif
  return sum;
}

inline Ints total_of_small(Ints sums) {
  return bits_as<Ints>(_mm256_madd_epi16(bits_as<__m256i>(sums), _mm256_set1_epi16(1)));
}

/// Adds four products of unsigned weights and signed inputs to each lane, if no pair of them saturates.
inline Ints saturating_dot(Ints weights, Ints inputs, Ints sum) {
  const __m256i pairs = _mm256_maddubs_epi16(bits_as<__m256i>(weights), bits_as<__m256i>(inputs));
  return settled(sum + total_of_small(bits_as<Ints>(pairs)));
}

/// The same for any signed weights. Their signs move to the inputs: two products of at most 128 * 127 fit.
inline Ints dot_int8(Ints weights, Ints inputs, Ints sum) {
  const auto w = bits_as<__m256i>(weights);
  return saturating_dot(bits_as<Ints>(_mm256_abs_epi8(w)),
                        bits_as<Ints>(_mm256_sign_epi8(bits_as<__m256i>(inputs), w)), sum);
}

/// The same for weights from 0 to 127, into two 16-bit sums in each lane. These may wrap on the way.
inline Ints dot_small(Ints weights, Ints inputs, Ints sums) {
  const __m256i pairs = _mm256_maddubs_epi16(bits_as<__m256i>(weights), bits_as<__m256i>(inputs));
  return settled(bits_as<Ints>(_mm256_add_epi16(bits_as<__m256i>(sums), pairs)));
}

}  // namespace cleave::cpu::CLEAVE_ISA

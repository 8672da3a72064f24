#pragma once

#define CLEAVE_HAS_BFLOAT16_DOT

#include "cpu/simd/avx512.hpp"

namespace cleave::cpu::CLEAVE_ISA {

/// Adds two bfloat16 products to each lane.
inline Floats dot_bfloat16(Ints weights, Ints inputs, Floats sum) {
  return _mm512_dpbf16_ps(sum, bits_as<__m512bh>(weights), bits_as<__m512bh>(inputs));
}

/// Each byte's value as E4M3, over 256.
inline Ints float8_to_bfloat16(Halves codes) {
  using Shorts = std::uint16_t __attribute__((vector_size(sizeof(Ints))));
  // What turns a code's bits into bfloat16's: a new bias from 8 on, and a new exponent for the subnormals.
  constexpr Shorts kChanges = {0, 0x36F0, 0x3760, 0x3790, 0x37C0, 0x37D0, 0x37E0, 0x37F0, 0x3800};
  const auto wide = bits_as<Shorts>(_mm512_cvtepi8_epi16(bits_as<__m256i>(codes)));
  const __m512i kind = _mm512_min_epu16(bits_as<__m512i>(wide & 0x7F), _mm512_set1_epi16(8));
  const auto change = bits_as<Shorts>(_mm512_permutexvar_epi16(kind, bits_as<__m512i>(kChanges)));
  return bits_as<Ints>((wide << 4 & 0x87F0) + change);
}

}  // namespace cleave::cpu::CLEAVE_ISA

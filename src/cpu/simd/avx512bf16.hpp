#pragma once

#define CLEAVE_HAS_BFLOAT16_DOT

#include "cpu/simd/avx512.hpp"

namespace cleave::cpu::CLEAVE_ISA {

/// Adds two bfloat16 products to each lane.
inline Floats dot_bfloat16(Ints weights, Ints inputs, Floats sum) {
  return _mm512_dpbf16_ps(sum, bits_as<__m512bh>(weights), bits_as<__m512bh>(inputs));
}

}  // namespace cleave::cpu::CLEAVE_ISA

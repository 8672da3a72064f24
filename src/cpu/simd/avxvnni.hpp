#pragma once

#include "cpu/simd/avx.hpp"

namespace cleave::cpu::CLEAVE_ISA {

constexpr int kInt8WeightOffset = 128;  // VNNI multiplies unsigned bytes by signed ones

/// Adds four byte products to each lane.
inline Ints dot_int8(Ints weights, Ints inputs, Ints sum) {
  return bits_as<Ints>(
      _mm256_dpbusd_avx_epi32(bits_as<__m256i>(sum), bits_as<__m256i>(weights), bits_as<__m256i>(inputs)));
}

}  // namespace cleave::cpu::CLEAVE_ISA

#pragma once

#define CLEAVE_VECTOR_BYTES 16
#define CLEAVE_HAS_FLOAT16_CONVERSION
#define CLEAVE_HAS_INT8_DOT

#include <arm_neon.h>

#include "cpu/simd/vectors.hpp"

// NEON with the dot products of Armv8.2.
namespace cleave::cpu::CLEAVE_ISA {

constexpr int kRegisters = 32;

inline Floats multiply_add(Floats a, Floats b, Floats sum) {
  return bits_as<Floats>(
      vfmaq_f32(bits_as<float32x4_t>(sum), bits_as<float32x4_t>(a), bits_as<float32x4_t>(b)));
}

inline Floats widen_float16(Halves halves) {
  return bits_as<Floats>(vcvt_f32_f16(bits_as<float16x4_t>(halves)));
}

inline Halves narrow_float16(Floats values) {
  return bits_as<Halves>(vcvt_f16_f32(bits_as<float32x4_t>(values)));
}

constexpr int kInt8WeightOffset = 0;

/// Adds four byte products to each lane.
inline Ints dot_int8(Ints weights, Ints inputs, Ints sum) {
  return bits_as<Ints>(
      vdotq_s32(bits_as<int32x4_t>(sum), bits_as<int8x16_t>(weights), bits_as<int8x16_t>(inputs)));
}

/// Replaces each byte, which is below 16, by that entry of the table.
inline Ints look_up_bytes(ByteTable table, Words indices) {
  return bits_as<Ints>(vqtbl1q_s8(bits_as<int8x16_t>(table), bits_as<uint8x16_t>(indices)));
}

}  // namespace cleave::cpu::CLEAVE_ISA

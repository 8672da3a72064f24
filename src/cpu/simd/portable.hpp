#pragma once

#define CLEAVE_VECTOR_BYTES 16

#include "base/dtype.hpp"
#include "cpu/simd/vectors.hpp"

// What any 64-bit processor has: SSE2 on x86, NEON on Arm.
namespace cleave::cpu::CLEAVE_ISA {

constexpr int kRegisters = 16;

constexpr int kInt8WeightOffset = 0;

inline Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }

inline Floats widen_float16(Halves halves) {
  Floats values{};
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = from_float16(halves[lane]);
  return values;
}

inline Halves narrow_float16(Floats values) {
  Halves halves{};
  for (int lane = 0; lane < kLanes; ++lane) halves[lane] = to_float16(values[lane]);
  return halves;
}

/// Replaces each byte, which is below 16, by that entry of the table.
inline Ints look_up_bytes(ByteTable table, Words indices) {
  auto bytes = bits_as<ByteTable>(indices);
  for (int i = 0; i < 16; ++i) bytes[i] = table[bytes[i]];
  return bits_as<Ints>(bytes);
}

}  // namespace cleave::cpu::CLEAVE_ISA

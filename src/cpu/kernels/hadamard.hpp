#pragma once

#include "cpu/kernel_table.hpp"
#include "cpu/kernels/vector_math.hpp"

// The Walsh-Hadamard transform, scaled to be a rotation and its own inverse.
namespace cleave::cpu::CLEAVE_ISA {

/// The butterflies between lanes that are `distance` or fewer apart.
template <int distance>
inline Floats hadamard_lanes(Floats x) {
  if constexpr (distance == 0) {
    return x;
  } else {
    const Floats signs = (lane_indices() & distance) == 0 ? splat(1.0F) : splat(-1.0F);
    return hadamard_lanes<distance / 2>(multiply_add(x, signs, swap_lanes<distance>(x)));
  }
}

template <int size>
[[gnu::flatten]] inline void hadamard_block(const float* x, float* out) {
  constexpr int kVectors = size / kLanes;
  const float scale = 1 / __builtin_sqrtf(size);
  Floats parts[kVectors];
  CLEAVE_UNROLLED for (int v = 0; v < kVectors; ++v, x += kLanes) {
    parts[v] = hadamard_lanes<kLanes / 2>(load<Floats>(x) * scale);
  }
  CLEAVE_UNROLLED for (int distance = 1; distance < kVectors; distance *= 2) {
    CLEAVE_UNROLLED for (int v = 0; v < kVectors; ++v) {
      if ((v & distance) != 0) continue;
      const Floats difference = parts[v] - parts[v + distance];
      parts[v] += parts[v + distance];
      parts[v + distance] = difference;
    }
  }
  CLEAVE_UNROLLED for (int v = 0; v < kVectors; ++v, out += kLanes) store(out, parts[v]);
}

/// Rotates whole blocks, and then what is left in halving sizes. The last 15 values or fewer are only copied.
template <int size = kBlockInputs>
void hadamard_row(const float* x, int count, float* out) {
  constexpr int kSmallestBlock = 16;
  if constexpr (size < kSmallestBlock) {
    for (int i = 0; i < count; ++i) out[i] = x[i];
  } else {
    for (; count >= size; count -= size, x += size, out += size) hadamard_block<size>(x, out);
    hadamard_row<size / 2>(x, count, out);
  }
}

}  // namespace cleave::cpu::CLEAVE_ISA

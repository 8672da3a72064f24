#pragma once

#include "cpu/kernels/block_formats.hpp"

// Quantising floating weights to MXFP4.
namespace cleave::cpu::CLEAVE_ISA {

/// The code of the nearest of 0, 0.5, 1, 1.5, 2, 3, 4 and 6, for values that are not negative.
inline Ints nearest_float4(Floats x) {
  const Floats position = lesser(lesser(x + x, x + 2), lesser(x * 0.5F + 4, splat(7.0F)));
  return round_to_ints(position);
}

inline float float4_error(const float* block, float scale) {
  Floats squares{};
  for (int first = 0; first < Mxfp4::kInputs; first += kLanes) {
    const Floats x = magnitude(load<Floats>(block + first));
    const Words codes = bits_as<Words>(nearest_float4(x * (1 / scale)));
    const Floats error = widen_small_floats<2, 1>(codes << 28, 1) * scale - x;
    squares = multiply_add(error, error, squares);
  }
  return sum_of_lanes(squares);
}

/// The power of two with the least squared error. Those tried put the largest value between 2 and 16:
/// clipping it to 6 may resolve the others better.
inline float best_float4_scale(const float* block) {
  const float largest = greater(largest_magnitude(block, Mxfp4::kInputs), 0x1p-100F);
  const float finest = bits_as<float>(bits_as<std::uint32_t>(largest) & 0x7F800000) / 8;
  float best = finest;
  float least_error = float4_error(block, best);
  for (float scale = 2 * finest; scale <= 4 * finest && scale < largest; scale *= 2) {
    const float error = float4_error(block, scale);
    if (error < least_error) {
      least_error = error;
      best = scale;
    }
  }
  return best;
}

/// Returns the block's scale.
inline float round_to_mxfp4(const float* values, int count, std::uint8_t* codes) {
  float block[Mxfp4::kInputs] = {};
  __builtin_memcpy(block, values, count * sizeof(float));
  const float scale = best_float4_scale(block);
  std::uint8_t nibbles[Mxfp4::kInputs];
  for (int first = 0; first < Mxfp4::kInputs; first += kLanes) {
    const auto x = load<Floats>(block + first);
    store(nibbles + first, Int8::low_bytes(nearest_float4(magnitude(x) * (1 / scale)) | ((x < 0) & 8)));
  }
  for (int i = 0; i < Mxfp4::kInputs; i += 2) *codes++ = nibbles[i] | nibbles[i + 1] << 4;
  return scale;
}

inline void pack_as_mxfp4(const float* rows, int first_output, int outputs, const Panels& weight) {
  for (int output = 0; output < outputs; ++output, rows += weight.inputs) {
    std::byte* block = panel_of<Mxfp4>(weight, first_output);
    for (int first = 0; first < weight.inputs; first += Mxfp4::kInputs, block += kBlockBytes<Mxfp4>) {
      std::uint8_t codes[Mxfp4::kCodeBytes];
      const float scale = round_to_mxfp4(rows + first, lesser(Mxfp4::kInputs, weight.inputs - first), codes);
      Mxfp4::pack(codes, &scale, output, block);
    }
    // No code stands for a NaN or an infinity, so the output's scale becomes NaN for one.
    weight.scales[first_output + output] =
        Mxfp4::row_scale(nullptr) + largest_magnitude(rows, weight.inputs) * 0;
  }
}

}  // namespace cleave::cpu::CLEAVE_ISA

#pragma once

#include "cuda/kernels/values.cuh"

// Reading weights at their stored width, eight values at a time.
namespace cleave::cuda {

constexpr int kOctet = 8;
using Octet = Vector<float, kOctet>;

constexpr unsigned kMxfp4ExponentShift = 14;  // float16's bias, less that of a code

/// A weight is what `decode` gives, times `scale`. Neither rounds, and a decoded value fits bfloat16 unless
/// it was stored in a wider type.
template <DType type>
class WeightRow {
 public:
  using Bits = Vector<std::uint32_t, value_bytes(type, kOctet) / sizeof(std::uint32_t)>;

  WeightRow() = default;
  /// Outputs past the last one repeat it.
  CLEAVE_DEVICE WeightRow(const WeightRows& weight, int output)
      : values_(weight.data + lesser(output, weight.outputs - 1) * weight.stride_bytes),
        scales_offset_(static_cast<int>(value_bytes(type, weight.padded_inputs))) {}

  CLEAVE_DEVICE Bits fetch(int col) const { return load(as<Bits>(values_) + col / kOctet); }

  CLEAVE_DEVICE float scale(int col) const {
    std::byte* scales = values_ + scales_offset_;
    if constexpr (type == DType::int8) return load(as<float>(scales));
    if constexpr (type == DType::float8) return load(as<float>(scales) + col / scale_block(type)) * 0x1p8F;
    if constexpr (type == DType::mxfp4) {
      const unsigned exponent = load(as<std::uint8_t>(scales) + col / scale_block(type));
      return float_of_bits((exponent + kMxfp4ExponentShift) << 23);
    }
    return 1;
  }

  static CLEAVE_DEVICE Octet decode(Bits bits) {
    Octet out;
    CLEAVE_UNROLL for (int i = 0; i < kOctet; ++i) out.at[i] = value_at(bits, i);
    return out;
  }

 private:
  // Small floats are moved into a float16, whose larger bias `scale` makes up for. Each step works on both
  // halves of a word, so the compiler shares it between two values.
  static CLEAVE_DEVICE float value_at(const Bits& bits, int i) {
    const auto half_of = [](unsigned pair, int half) {
      return static_cast<std::uint16_t>(pair >> 16 * half);
    };
    if constexpr (type == DType::float32) {
      return float_of_bits(bits.at[i]);
    } else if constexpr (type == DType::int8) {
      // Below the exponent of 2^23, a byte is a float's units. That is quicker than a conversion.
      const unsigned biased = (bits.at[i / 4] ^ 0x80808080) >> i % 4 * 8 & 0xFF;
      return float_of_bits(0x4B000000 | biased) - (0x1p23F + 128);
    } else if constexpr (type == DType::float8) {
      const unsigned codes = bits.at[i / 4] << (1 - i % 2) * 8;
      return widen_float16(half_of((codes & 0x80008000) | (codes >> 1 & 0x3F803F80), i % 4 / 2));
    } else if constexpr (type == DType::mxfp4) {
      const unsigned codes = bits.at[0] << (3 - i % 4) * 4;
      return widen_float16(half_of((codes & 0x80008000) | (codes >> 3 & 0x0E000E00), i / 4));
    } else {
      return widen<type>(half_of(bits.at[i / 2], i % 2));
    }
  }

  std::byte* values_ = nullptr;
  int scales_offset_ = 0;
};

}  // namespace cleave::cuda

#pragma once

#include "cuda/kernels/values.cuh"

// Reading weights at their stored width.
namespace cleave::cuda {

constexpr int kOctet = 8;
using Octet = Vector<float, kOctet>;

/// One output's weights. A value is its decoded code times its scale.
template <WeightEncoding encoding>
class WeightRow {
 public:
  // Device code cannot read kEncodings as it runs.
  static constexpr ScaleType kScaleType = info_of(encoding).block.scale;
  static constexpr int kScaleBlock = scale_block(encoding);
  static constexpr std::size_t kScaleBytes = size_of(kScaleType);
  /// The type of `decode_pair`, and of the activations on tensor cores.
  static constexpr DType kPairType = encoding == WeightEncoding::float16 ? DType::float16 : DType::bfloat16;
  using Bits = Vector<std::uint32_t, value_bytes(encoding, kOctet) / sizeof(std::uint32_t)>;

  WeightRow() = default;
  /// Outputs past the last one repeat it.
  CLEAVE_DEVICE WeightRow(const WeightRows& weight, int output)
      : values_(weight.data + lesser(output, weight.outputs - 1) * weight.stride_bytes),
        padded_inputs_(weight.padded_inputs) {}

  CLEAVE_DEVICE std::byte* place(unsigned col) const { return values_ + col * sizeof(Bits) / kOctet; }
  CLEAVE_DEVICE Bits fetch(int col) const { return load(as<Bits>(place(col))); }

  CLEAVE_DEVICE std::byte* scale_place(unsigned col) const {
    if constexpr (kScaleBlock > 0) return place(padded_inputs_) + col / kScaleBlock * kScaleBytes;
    return place(padded_inputs_);
  }

  /// The scale as it is stored: E8M0, or the bits of a float32.
  CLEAVE_DEVICE std::uint32_t scale_bits(int col) const {
    if constexpr (kScaleType == ScaleType::e8m0) return load_weight(as<std::uint8_t>(scale_place(col)));
    return kScaleType == ScaleType::float32 ? load_weight(as<std::uint32_t>(scale_place(col)))
                                            : bits_of_float(1);
  }

  CLEAVE_DEVICE float scale(int col) const {
    const std::uint32_t bits = scale_bits(col);
    return float_of_bits(kScaleType == ScaleType::e8m0 ? greater(bits << 23, 1U << 22) : bits);
  }

  /// Codes `2 * index` and the next, exactly, as a pair of 16-bit floats: bfloat16 if they are quantised.
  /// A small float's bits are moved into place, and a multiply then makes up for bfloat16's larger bias.
  static CLEAVE_DEVICE std::uint32_t decode_pair(const std::uint32_t* words, int index) {
    if constexpr (encoding == WeightEncoding::int8) {
      // Below the exponent of 2^23, a byte is a float's units. That is quicker than a conversion.
      const auto value = [&](int byte) {
        const unsigned biased = (words[index / 2] ^ 0x80808080) >> (index % 2 * 2 + byte) * 8 & 0xFF;
        return float_of_bits(0x4B000000 | biased) - (0x1p23F + 128);
      };
      return narrow_pair<DType::bfloat16>(value(0), value(1));
    } else if constexpr (encoding == WeightEncoding::float8) {
      const std::uint32_t sign_extended = permute_bytes(words[index / 2], index % 2 == 0 ? 0x9180 : 0xB3A2);
      return multiply_pairs(sign_extended << 4 & 0x87F087F0, pair_of_powers(127 + 120));
    } else if constexpr (encoding == WeightEncoding::mxfp4) {
      // The multiply makes two copies of each code: one for its sign, and one for its magnitude.
      const std::uint32_t codes = words[index / 4] >> index % 4 / 2 * 8 & 0x000F000FU << index % 2 * 4;
      return multiply_pairs(codes * (0x1040U >> index % 2 * 4) & 0x81C081C0, pair_of_powers(127 + 126));
    } else {
      return words[index];
    }
  }

  static CLEAVE_DEVICE Octet decode(Bits bits) {
    Octet out;
    CLEAVE_UNROLL for (int i = 0; i < kOctet; ++i) {
      if constexpr (encoding == WeightEncoding::float32) {
        out.at[i] = float_of_bits(bits.at[i]);
      } else {
        out.at[i] = widen<kPairType>(static_cast<std::uint16_t>(decode_pair(bits.at, i / 2) >> i % 2 * 16));
      }
    }
    return out;
  }

  /// Two bfloat16 with this biased exponent.
  static CLEAVE_DEVICE std::uint32_t pair_of_powers(std::uint32_t exponent) { return exponent * 0x00800080; }

 private:
  std::byte* values_ = nullptr;
  int padded_inputs_ = 0;
};

/// Calls `visit.template operator()<encoding>()`.
template <bool has_float32 = true, typename Visit>
CLEAVE_DEVICE void with_encoding(WeightEncoding encoding, Visit visit) {
  switch (encoding) {
    case WeightEncoding::bfloat16: return visit.template operator()<WeightEncoding::bfloat16>();
    case WeightEncoding::float16: return visit.template operator()<WeightEncoding::float16>();
    case WeightEncoding::int8: return visit.template operator()<WeightEncoding::int8>();
    case WeightEncoding::float8: return visit.template operator()<WeightEncoding::float8>();
    case WeightEncoding::mxfp4: return visit.template operator()<WeightEncoding::mxfp4>();
    case WeightEncoding::float32:
      if constexpr (has_float32) visit.template operator()<WeightEncoding::float32>();
      return;
    default: return;  // see has_cuda_kernels
  }
}

}  // namespace cleave::cuda

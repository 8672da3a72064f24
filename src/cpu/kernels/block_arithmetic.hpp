#pragma once

#include "cpu/kernels/block_formats.hpp"

// The dot of a block of weights with a block of activations. A vector of groups decodes to kParts vectors,
// each of which `dot` multiplies by the next four bytes of the `ActivationBlock`. A block is summed on its
// own, from `start`, and `finish` scales it and adds it to the blocks before.
namespace cleave::cpu::CLEAVE_ISA {

template <typename Stored, typename Rounded>
struct FloatingBlocks {
  using Format = Stored;
  using Sum = Floats;
  struct ActivationBlock {
    typename Rounded::Element values[Format::kInputs];
  };
  static constexpr int kParts = Format::kDepth / Rounded::kDepth;
  static constexpr int kTileRows = 6;
  // NOLINTNEXTLINE(readability-identifier-naming): as the function
  static constexpr std::nullptr_t pack_int8_row = nullptr;

  static void pack_row(const float* row, int count, std::byte* activation) {
    narrow_row<Rounded>(row, count, activation);
    const int padding = ceil_div(count, Format::kInputs) * Format::kInputs - count;
    __builtin_memset(activation + count * kElementBytes<Rounded>, 0, padding * kElementBytes<Rounded>);
  }

  static Floats scales(const std::byte* block, int v) { return Format::scales(block, v); }
  static Sum start(const ActivationBlock& /*activation*/) { return Sum{}; }
  static Floats finish(Sum sum, Floats scales, const ActivationBlock& /*activation*/, Floats total) {
    return multiply_add(sum, scales, total);
  }
};

/// Widens the weights and multiplies in float32.
template <typename Format>
struct FloatBlocks : FloatingBlocks<Format, Float32> {
  static Ints decode(const std::byte* groups, int v, int part) {
    return bits_as<Ints>(Format::column(groups, v, part));
  }
  static Floats dot(Ints weights, Ints inputs, Floats sum) {
    return multiply_add(bits_as<Floats>(weights), bits_as<Floats>(inputs), sum);
  }
};

#ifdef CLEAVE_HAS_BFLOAT16_DOT
struct Float8Arithmetic : FloatingBlocks<Float8, Bfloat16> {
  static Ints decode(const std::byte* groups, int v, int /*part*/) {
    return float8_to_bfloat16(load<Halves>(groups + v * sizeof(Halves)));
  }
  static Floats dot(Ints weights, Ints inputs, Floats sum) { return dot_bfloat16(weights, inputs, sum); }
};
#else
using Float8Arithmetic = FloatBlocks<Float8>;
#endif

#ifdef CLEAVE_HAS_INT8_DOT
#ifndef CLEAVE_HAS_SATURATING_DOT
// Small weights gain nothing where products are summed in 32 bits anyway.
inline Ints dot_small(Ints weights, Ints inputs, Ints sum) { return dot_int8(weights, inputs, sum); }
inline Ints total_of_small(Ints sum) { return sum; }
#endif

/// Quantises rows to int8 in the weights' own blocks, and sums each block exactly in integers.
struct Mxfp4Arithmetic {
  using Format = Mxfp4;
  using Sum = Ints;
  struct ActivationBlock {
    std::int8_t values[Format::kInputs];
    std::int32_t scale;  // see `addend`
    std::int32_t start;  // cancels kOffset
  };
  static constexpr int kParts = 2;
  // Blocks are short, so where there is room the totals stay in registers too.
  static constexpr int kTileRows = kRegisters >= 32 ? 3 : 6;
  static constexpr int kOffset = 12;  // which makes the weights unsigned

  static void pack_row(const float* row, int count, std::byte* activation) {
    for_each_block(count, activation, [&](int first, int inputs, ActivationBlock& block) {
      block.scale = addend(quantize_row(row + first, inputs, block.values));
    });
  }

  static void pack_int8_row(const std::int8_t* row, float scale, int count, std::byte* activation) {
    for_each_block(count, activation, [&](int first, int inputs, ActivationBlock& block) {
      __builtin_memcpy(block.values, row + first, inputs);
      block.scale = addend(scale);
    });
  }

  static Ints decode(const std::byte* groups, int v, int part) {
    constexpr ByteTable kValues = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    return look_up_bytes(kValues + kOffset, load<Words>(groups + v * sizeof(Words)) >> 4 * part & 0x0F0F0F0F);
  }

  static Floats scales(const std::byte* block, int v) {
    return lesser(greater(Format::scales(block, v), splat(1 / kLargestScale)), splat(kLargestScale));
  }
  static Sum start(const ActivationBlock& activation) { return splat(activation.start); }
  static Sum dot(Ints weights, Ints inputs, Sum sum) { return dot_small(weights, inputs, sum); }
  static Floats finish(Sum sum, Floats scales, const ActivationBlock& activation, Floats total) {
    const auto both_scales = bits_as<Floats>(bits_as<Ints>(scales) + activation.scale);
    return multiply_add(to_floats(total_of_small(sum)), both_scales, total);
  }

  /// `finish` cannot make a NaN, so a non-finite block gets the largest scale, which this looks for.
  static bool has_overflowed(const ActivationBlock* row, int blocks) {
    bool found = false;
    for (int index = 0; index < blocks; ++index) found |= row[index].scale == addend(kLargestScale);
    return found;
  }

 private:
  static constexpr float kLargestScale = 0x1p63F;  // so that the product of two is a normal number

  /// Adding this to the bits of a power of two multiplies it by `scale`, and leaves the multipliers free.
  static std::int32_t addend(float scale) {
    return bits_as<std::int32_t>(lesser(greater(1 / kLargestScale, scale), kLargestScale)) -
           bits_as<std::int32_t>(1.0F);
  }

  /// Lets `fill(first, inputs, block)` set each block's values and scale, and does the rest.
  template <typename Fill>
  [[gnu::flatten]] static void for_each_block(int count, std::byte* activation, const Fill& fill) {
    auto* block = reinterpret_cast<ActivationBlock*>(activation);
    for (int first = 0; first < count; first += Format::kInputs, ++block) {
      if (count - first >= Format::kInputs) {
        fill(first, Format::kInputs, *block);
      } else {
        *block = {};
        fill(first, count - first, *block);
      }
      // Unsigned, as a block whose scale is NaN may hold -128.
      using Wrapping = std::uint8_t __attribute__((vector_size(sizeof(Ints))));
      Sum sum{};
      for (int i = 0; i < Format::kInputs; i += 4) {
        const Wrapping negated = -bits_as<Wrapping>(splat(load<std::int32_t>(block->values + i)));
        sum = dot(splat(kOffset * 0x01010101), bits_as<Ints>(negated), sum);
      }
      block->start = sum[0];
    }
  }
};
#else
using Mxfp4Arithmetic = FloatBlocks<Mxfp4>;
#endif

}  // namespace cleave::cpu::CLEAVE_ISA

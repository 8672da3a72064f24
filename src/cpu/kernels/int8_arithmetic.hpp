#pragma once

#include "cpu/kernels/tiles.hpp"

// Matmuls of int8 weights: activations are quantised block by block, each block is summed exactly in
// integers, and the blocks are added in float32.
namespace cleave::cpu::CLEAVE_ISA {

#ifdef CLEAVE_HAS_INT8_DOT
/// For rows that use the whole range of int8.
struct FullRange {
  using Format = Int8;
  static constexpr bool kTakesAnyRow = true;
#ifdef CLEAVE_HAS_SATURATING_DOT
  static constexpr int kTileRows = 4;
#else
  static constexpr int kTileRows = 6;
#endif

  static float largest(const float* values, int count) { return largest_magnitude(values, count); }
  static Ints dot(Ints weights, Ints inputs, Ints sum) { return dot_int8(weights, inputs, sum); }
};

template <typename Range>
struct IntegerArithmetic {
  using Format = typename Range::Format;
  struct Block {
    std::int8_t values[kBlockInputs];
    float scale;
    std::int32_t start;  // cancels the offset of the packed weights
  };
  static constexpr int kTileRows = Range::kTileRows;
  static constexpr int kActivationBlockBytes = sizeof(Block);
  static constexpr int kBlockSteps = kBlockInputs / Format::kDepth;

  static void pack_row(const float* row, int count, std::byte* activation) {
    for_each_block(count, activation, [&](int first, int inputs, Block& block) {
      block.scale = quantize_up_to(Range::largest(row + first, inputs), row + first, inputs, block.values);
    });
  }

  static void copy(const std::int8_t* row, float scale, int count, std::byte* activation) {
    for_each_block(count, activation, [&](int first, int inputs, Block& block) {
      __builtin_memcpy(block.values, row + first, inputs);
      block.scale = scale;
    });
  }
  // NOLINTNEXTLINE(readability-identifier-naming): as the function
  static constexpr auto pack_int8_row = Range::kTakesAnyRow ? copy : nullptr;

  template <int rows, int vectors>
  static void add(const Tile& tile) {
    for (int first = 0, index = 0; first < tile.steps; first += kBlockSteps, ++index) {
      const auto block = [&](int r) { return reinterpret_cast<const Block*>(tile.activations[r]) + index; };
      Ints dots[rows][vectors];
      CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
        CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) dots[r][v] = splat(block(r)->start);
      }
      const std::int64_t offset = std::int64_t{index} * kActivationBlockBytes;
      walk_panel<Format, kStepUnroll>(tile, first, lesser(kBlockSteps, tile.steps - first),
                                      [&](std::int64_t step, const std::byte* groups) {
                                        add_dots(groups, tile.activations, offset + step * Format::kDepth,
                                                 dots, Range::dot);
                                      });
      float* sums = opaque(tile.sums);
      CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
        const Floats scale = splat(block(r)->scale);
        CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) {
          float* sum = sums + std::int64_t{r} * kPanelOutputs + std::int64_t{v} * kLanes;
          store(sum, multiply_add(to_floats(dots[r][v]), scale, load<Floats>(sum)));
        }
      }
    }
  }

 private:
  /// Lets `fill(first, inputs, block)` set each block's values and scale, and does the rest.
  template <typename Fill>
  [[gnu::flatten]] static void for_each_block(int count, std::byte* activation, const Fill& fill) {
    auto* block = reinterpret_cast<Block*>(activation);
    for (int first = 0; first < count; first += kBlockInputs, ++block) {
      if (count - first >= kBlockInputs) {
        fill(first, kBlockInputs, *block);
      } else {
        *block = {};
        fill(first, count - first, *block);
      }
      Ints total{};
      CLEAVE_UNROLLED for (int i = 0; i < kBlockInputs; i += sizeof(Ints)) {
        total = Range::dot(splat(0x01010101), load<Ints>(block->values + i), total);
      }
      block->start = -Format::kOffset * sum_of_lanes(total);
    }
  }
};

using Int8Arithmetic = IntegerArithmetic<FullRange>;
#else
using Int8Arithmetic = FloatArithmetic<Int8>;
#endif

#ifdef CLEAVE_HAS_SATURATING_DOT
/// Scales a block so that the sum of each pair of neighbours fits int8 too. No weights can then saturate the
/// multiplier, which saves the instruction that moves their signs. A rotated row loses about 0.4 of a bit.
struct PairsInRange {
  using Format = OffsetInt8<128>;
  static constexpr bool kTakesAnyRow = false;
  static constexpr int kTileRows = 5;

  static float largest(const float* values, int count) {
    // The multiplier holds 255 * 128, and a sum below 128 stays within that however its terms round.
    constexpr float kPairWeight = Format::kLargest / 127.99F;
    Floats peaks{};
    for_each_vector(count, [&](int first, int lanes) {
      const auto x = load_lanes<Floats>(values + first, lanes);
      peaks = greater_magnitude(
          greater_magnitude(magnitude(x + swap_lanes<1>(x)) * kPairWeight, magnitude(x)), peaks);
    });
    return fold_lanes(peaks, greater_magnitude);
  }
  static Ints dot(Ints weights, Ints inputs, Ints sum) { return saturating_dot(weights, inputs, sum); }
};

using HadamardInt8Arithmetic = IntegerArithmetic<PairsInRange>;
#else
using HadamardInt8Arithmetic = Int8Arithmetic;
#endif

}  // namespace cleave::cpu::CLEAVE_ISA

#pragma once

#include "cpu/kernels/block_arithmetic.hpp"

// A reader joins a Format to an Arithmetic. It is made for one block of a panel, and decodes it in registers:
// `weights` gives a part of a step for vector `first_vector + v`, and `scales` what finishes a group. Up to
// kTileRows rows are multiplied straight from it.
namespace cleave::cpu::CLEAVE_ISA {

template <typename Rounded>
struct Float8Reader {
  using Format = Float8;
  using Arithmetic = FloatingRuns<Rounded, Format::kInputs, Format::kDepth>;
  static constexpr int kTileRows = 4;
  static constexpr int kUnrolledSteps = 1;
  static constexpr auto kPackRow = Arithmetic::pack_row;
  static constexpr std::nullptr_t kPackInt8Row = nullptr;

  Ints weights(int /*run*/, std::int64_t step, int part, int first_vector, int v) const {
    const std::byte* groups = block + Format::group_offset(step, first_vector * kLanes);
#ifdef CLEAVE_HAS_BFLOAT16_DOT
    if constexpr (Rounded::kDepth == 2) return float8_to_bfloat16(load<Halves>(groups + v * sizeof(Halves)));
#endif
    return bits_as<Ints>(Format::column(groups, v, part));
  }
  Floats scales(int /*run*/, int /*group*/, int v) const { return load<Floats>(block + v * kVectorBytes); }

  const std::byte* block;
};

/// A block whose scales have been decoded, which needs their places to be constants.
template <typename Format>
class IntegerBlock {
 public:
  explicit IntegerBlock(const std::byte* block) : runs_(block + Format::kScaleBytes) {
    CLEAVE_UNROLLED for (int group = 0; group < Format::kGroups; ++group) {
      CLEAVE_UNROLLED for (int v = 0; v < kPanelVectors; ++v) scales_[group][v] =
          Format::scales(block, group, v);
    }
  }

  Ints levels(int run, int quad, int v) const {
    return Format::levels(runs_ + run * Format::kRunBytes, quad, v);
  }
  const GroupScales& scales_at(int run, int input, int v) const {
    constexpr unsigned kGroupInputs = Format::kInputs / Format::kGroups;
    return scales_[static_cast<unsigned>(run * kRunInputs) / kGroupInputs + input / kGroupInputs][v];
  }

 private:
  const std::byte* runs_;
  GroupScales scales_[Format::kGroups][kPanelVectors];
};

/// Gives the weights' exact values, to be multiplied in float32.
template <typename Stored>
struct DequantizingReader : IntegerBlock<Stored> {
  using IntegerBlock<Stored>::IntegerBlock;
  using Format = Stored;
  using Arithmetic = FloatingRuns<Float32, kRunInputs, 4>;
  static constexpr int kTileRows = 0;
  static constexpr int kUnrolledSteps = 1;
  static constexpr auto kPackRow = Arithmetic::pack_row;
  static constexpr std::nullptr_t kPackInt8Row = nullptr;

  Ints weights(int run, std::int64_t step, int part, int first_vector, int v) const {
    const auto quad = static_cast<int>(step);
    const Ints levels = this->levels(run, quad, first_vector + v);
    const Floats level =
        OffsetInt8<Format::kOffset>::column(reinterpret_cast<const std::byte*>(&levels), part);
    const auto& [scale, minimum] = this->scales_at(run, 4 * quad, first_vector + v);
    return bits_as<Ints>(Format::kHasMinimum ? level * scale - minimum : level * scale);
  }
  Floats scales(int /*run*/, int /*group*/, int /*v*/) const { return splat(1.0F); }
};

#ifdef CLEAVE_HAS_INT8_DOT
template <typename Stored>
struct IntegerReader : IntegerBlock<Stored> {
  using IntegerBlock<Stored>::IntegerBlock;
  using Format = Stored;
  static constexpr int kGroupInputs = lesser(Format::kInputs / Format::kGroups, kRunInputs);

#ifdef CLEAVE_HAS_SATURATING_DOT
  static constexpr bool fits_16_bits(int level) { return level * 127 * kGroupInputs / 2 < 1 << 15; }
  /// Levels from 0 to 31 fit once they are centred on zero, for which their minimum makes up.
  static constexpr int kCentre =
      Format::kHasMinimum && !fits_16_bits(Format::kRange) ? (Format::kRange + 1) / 2 : 0;
  static constexpr Levels kLevels =
      fits_16_bits(greater(Format::kOffset + kCentre, Format::extreme_level(1) - kCentre)) ? Levels::small
      : Format::kRange < 128                                                               ? Levels::unsigned7
                                                                                           : Levels::any;
#else
  static constexpr int kCentre = 0;
  static constexpr Levels kLevels = Levels::any;
#endif

  using Arithmetic =
      IntegerRuns<kRunInputs / kGroupInputs, (Format::kOffset + kCentre > 0), Format::kHasMinimum, kLevels>;
  static constexpr int kTileRows = kRegisters / kPanelVectors / 2;  // their sums take half of the registers
  static constexpr int kUnrolledSteps = Arithmetic::kSteps / Arithmetic::kGroups;
  static constexpr auto kPackRow = Arithmetic::template pack_row<Format::kOffset + kCentre>;
  static constexpr auto kPackInt8Row = Arithmetic::template pack_int8_row<Format::kOffset + kCentre>;

  Ints weights(int run, std::int64_t step, int part, int first_vector, int v) const {
    return this->levels(run, static_cast<int>(step) * Arithmetic::kParts + part, first_vector + v);
  }
  GroupScales scales(int run, int group, int v) const {
    const auto& [scale, minimum] = this->scales_at(run, group * kGroupInputs, v);
    return {scale, kCentre > 0 ? multiply_add(scale, splat(float{-kCentre}), minimum) : minimum};
  }
};
#else
template <typename Format>
using IntegerReader = DequantizingReader<Format>;
#endif

}  // namespace cleave::cpu::CLEAVE_ISA

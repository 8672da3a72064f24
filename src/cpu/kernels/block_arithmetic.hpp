#pragma once

#include "cpu/kernels/block_formats.hpp"

// The dot of a run of weights with a run of activations, in kSteps steps of kParts vectors. `dot` multiplies
// each by the next four bytes of the `ActivationRun`. Each of the run's kGroups is summed on its own, from
// `start`, and `finish` scales it and adds it to those before.
namespace cleave::cpu::CLEAVE_ISA {

/// `depth` inputs to a step.
template <typename Rounded, int inputs, int depth>
struct FloatingRuns {
  using Sum = Floats;
  using Scales = Floats;
  struct ActivationRun {
    typename Rounded::Element values[inputs];
  };
  static constexpr int kInputs = inputs;
  static constexpr int kSteps = inputs / depth;
  static constexpr int kParts = depth / Rounded::kDepth;
  static constexpr int kGroups = 1;
  static constexpr int kTileRows = 6;

  static void pack_row(const float* row, int count, std::byte* activation) {
    narrow_row<Rounded>(row, count, activation);
    const int padding = ceil_div(count, inputs) * inputs - count;
    __builtin_memset(activation + count * kElementBytes<Rounded>, 0, padding * kElementBytes<Rounded>);
  }

  static Sum start(const ActivationRun& /*activation*/, int /*group*/) { return Sum{}; }
  static Sum dot(Ints weights, Ints activations, Sum sum) {
#ifdef CLEAVE_HAS_BFLOAT16_DOT
    if constexpr (Rounded::kDepth == 2) return dot_bfloat16(weights, activations, sum);
#endif
    return multiply_add(bits_as<Floats>(weights), bits_as<Floats>(activations), sum);
  }
  static Floats finish(Sum sum, Scales scales, const ActivationRun& /*activation*/, int /*group*/,
                       Floats total) {
    return multiply_add(sum, scales, total);
  }
};

#ifdef CLEAVE_HAS_INT8_DOT
/// How large levels may be. Where the multiplier's sums saturate, smaller ones take fewer instructions.
enum class Levels : std::uint8_t {
  small,      // half of a group's products fit in 16 bits
  unsigned7,  // offset, they are from 0 to 127
  any,
};

#ifndef CLEAVE_HAS_SATURATING_DOT
inline Ints dot_small(Ints weights, Ints inputs, Ints sum) { return dot_int8(weights, inputs, sum); }
inline Ints saturating_dot(Ints weights, Ints inputs, Ints sum) { return dot_int8(weights, inputs, sum); }
inline Ints total_of_small(Ints sum) { return sum; }
#endif

/// Quantises each run of a row to int8, and sums each group exactly in integers.
template <int groups, bool has_offset, bool has_minimum, Levels levels>
struct IntegerRuns {
  using Sum = Ints;
  using Scales = GroupScales;
  struct ActivationRun {
    std::int8_t values[kRunInputs];
    float scale;
    std::int32_t starts[groups];  // cancel the offset of the levels
    float negated_sums[groups];   // which multiply the minimums
  };
  static constexpr int kInputs = kRunInputs;
  static constexpr int kParts = 2;
  static constexpr int kSteps = kRunQuads / kParts;
  static constexpr int kGroups = groups;
  // Runs are short, so where there is room the totals stay in registers too.
  static constexpr int kTileRows = kRegisters >= 32 ? 3 : 6;

  template <int offset>
  static void pack_row(const float* row, int count, std::byte* activation) {
    for_each_run(count, offset, activation, [&](int first, int inputs, ActivationRun& run) {
      run.scale = quantize_row(row + first, inputs, run.values);
    });
  }

  template <int offset>
  static void pack_int8_row(const std::int8_t* row, float scale, int count, std::byte* activation) {
    for_each_run(count, offset, activation, [&](int first, int inputs, ActivationRun& run) {
      __builtin_memcpy(run.values, row + first, inputs);
      run.scale = scale;
    });
  }

  static Sum start(const ActivationRun& activation, int group) {
    return has_offset ? splat(activation.starts[group]) : Sum{};
  }
  static Sum dot(Ints weights, Ints inputs, Sum sum) {
    if constexpr (levels == Levels::small) return dot_small(weights, inputs, sum);
    if constexpr (levels == Levels::unsigned7) return saturating_dot(weights, inputs, sum);
    return dot_int8(weights, inputs, sum);
  }
  static Floats finish(Sum sum, const Scales& scales, const ActivationRun& activation, int group,
                       Floats total) {
    if constexpr (levels == Levels::small) sum = total_of_small(sum);
    if constexpr (has_minimum)
      total = multiply_add(scales.minimum, splat(activation.negated_sums[group]), total);
    return multiply_add(to_floats(sum), scales.scale * activation.scale, total);
  }

 private:
  using Shorts = std::int16_t __attribute__((vector_size(16)));

  /// Lanes 0 and 1 are the sums of the first two and of the last two values of each quad, as in `dot_small`.
  static Shorts pair_sums(const std::int8_t* values) {
    using Unsigned = std::uint16_t __attribute__((vector_size(sizeof(Shorts))));
    Shorts sums{};
    CLEAVE_UNROLLED for (int first = 0; first < kRunInputs / groups; first += sizeof(Shorts)) {
      const auto pairs = load<Unsigned>(values + first);
      sums += (bits_as<Shorts>(pairs << 8) >> 8) + (bits_as<Shorts>(pairs) >> 8);
    }
    sums += __builtin_shufflevector(sums, sums, 4, 5, 6, 7, 0, 1, 2, 3);
    return sums + __builtin_shufflevector(sums, sums, 2, 3, 0, 1, 6, 7, 4, 5);
  }

  /// Lets `fill(first, inputs, run)` set each run's values and scale, and does the rest.
  template <typename Fill>
  [[gnu::flatten]] static void for_each_run(int count, int offset, std::byte* activation, const Fill& fill) {
    auto* run = reinterpret_cast<ActivationRun*>(activation);
    for (int first = 0; first < count; first += kRunInputs, ++run) {
      if (count - first >= kRunInputs) {
        fill(first, kRunInputs, *run);
      } else {
        *run = {};
        fill(first, count - first, *run);
      }
      CLEAVE_UNROLLED for (int group = 0; group < groups; ++group) {
        const Shorts sums = pair_sums(run->values + group * kRunInputs / groups);
        const std::uint32_t low = -offset * sums[0];
        const std::uint32_t high = -offset * sums[1];
        run->starts[group] =
            bits_as<std::int32_t>(levels == Levels::small ? (low & 0xFFFF) | high << 16 : low + high);
        run->negated_sums[group] = -run->scale * static_cast<float>(sums[0] + sums[1]);
      }
    }
  }
};
#endif

}  // namespace cleave::cpu::CLEAVE_ISA

#pragma once

#include "cpu/kernel_table.hpp"
#include "cpu/kernels/rows.hpp"

// The panels of block-scaled encodings. A panel is a run of blocks, padded with zeros to a whole one. A block
// is its outputs' scales and then their codes, in groups as in formats.hpp.
//
// `column(groups, v, i)` reads the ith value of each group in the vth vector after `groups`, which is at an
// even vector of its step. Values are in the unit that is cheapest to decode. kUnit makes up for that, once
// for each sum.
namespace cleave::cpu::CLEAVE_ISA {

/// Widens small floats that have been moved to the top of each word. The bits below them are ignored.
template <int exponent_bits, int mantissa_bits>
inline Floats widen_small_floats(Words words, float smallest_normal) {
  constexpr std::uint32_t kMagnitude = ((1U << (exponent_bits + mantissa_bits)) - 1) << (23 - mantissa_bits);
  const auto bias = bits_as<std::uint32_t>(smallest_normal / 2);
  const auto normal = bits_as<Floats>((words >> (8 - exponent_bits) & kMagnitude) + bias);
  // A subnormal has been given a leading 1 and half its weight.
  const Floats value = lesser(normal, normal + normal - smallest_normal);
  return bits_as<Floats>(bits_as<Words>(value) | (words & 0x80000000));
}

struct Float8 {
  using Group = std::uint16_t;
  static constexpr int kInputs = scale_block(WeightEncoding::float8);
  static constexpr int kDepth = 2;
  static constexpr int kScaleBytes = kPanelOutputs * sizeof(float);
  static constexpr float kUnit = 0x1p8F;

  static Floats column(const std::byte* groups, int v, int i) {
#ifdef CLEAVE_HAS_FLOAT16_CONVERSION
    // Codes fill half of a register, so this shifts two vectors' worth. The compiler does so once for both.
    using Signed = std::int16_t __attribute__((vector_size(sizeof(Words))));
    const auto on_top = bits_as<Signed>(load<Words>(groups + v / 2 * sizeof(Words)) << (8 - 8 * i));
    const Words both = bits_as<Words>(on_top >> 1) & 0xBF80BF80;
    return widen_float16(load<Halves>(reinterpret_cast<const std::byte*>(&both) + v % 2 * sizeof(Halves)));
#else
    const auto codes = load<Halves>(groups + v * sizeof(Halves));
    const Words on_top = __builtin_convertvector(codes, Words) << (24 - 8 * i);
    return widen_small_floats<4, 3>(on_top, 0x1p-6F / kUnit);
#endif
  }

  static Floats scales(const std::byte* block, int v) { return load<Floats>(block + v * sizeof(Floats)); }
  static void set_scale(std::byte* block, int output, float scale) {
    store(block + output * sizeof scale, scale);
  }
  static Group arrange(Group codes) { return codes; }
};

/// A group's low nibbles are its first four inputs, and its high nibbles the other four.
struct Mxfp4 {
  using Group = std::uint32_t;
  static constexpr int kInputs = scale_block(WeightEncoding::mxfp4);
  static constexpr int kDepth = 8;
  static constexpr int kScaleBytes = kPanelOutputs;
  static constexpr float kUnit = 0.5F;  // doubled, the values are whole

  static Floats column(const std::byte* groups, int v, int i) {
    return widen_small_floats<2, 1>(load<Words>(groups + v * sizeof(Words)) << (28 - i % 4 * 8 - i / 4 * 4),
                                    1 / kUnit);
  }

  /// A lane's four bytes are its exponents in the panel's four vectors. The least, 2^-127, counts as zero.
  static Floats scales(const std::byte* block, int v) {
    return bits_as<Floats>((load<Words>(block) >> 8 * v & 0xFF) << 23);
  }
  static void set_scale(std::byte* block, int output, float scale) {
    block[output % kLanes * kPanelVectors + output / kLanes] = std::byte(bits_as<std::uint32_t>(scale) >> 23);
  }

  /// From eight nibbles in order.
  static Group arrange(Group codes) {
    codes = (codes & 0xFF0000FF) | (codes & 0x0000FF00) << 8 | (codes >> 8 & 0x0000FF00);
    return (codes & 0xF00FF00F) | (codes & 0x00F000F0) << 4 | (codes >> 4 & 0x00F000F0);
  }
};

template <typename Format>
constexpr int kBlockSteps = Format::kInputs / Format::kDepth;
/// The bytes of one output's codes in a block.
template <typename Format>
constexpr std::int64_t kCodeBytes = kBlockSteps<Format> * sizeof(typename Format::Group);
template <typename Format>
constexpr std::int64_t kBlockBytes = Format::kScaleBytes + kPanelOutputs * kCodeBytes<Format>;

/// Where a group lies in its block.
template <typename Format>
constexpr std::int64_t group_offset(std::int64_t step, int output) {
  return Format::kScaleBytes + (step * kPanelOutputs + output) * sizeof(typename Format::Group);
}

template <typename Format>
std::int64_t block_panel_bytes(int inputs) {
  return ceil_div(inputs, Format::kInputs) * kBlockBytes<Format>;
}

template <typename Format>
std::byte* panel_of(const Panels& weight, int output) {
  return weight.data + output / kPanelOutputs * block_panel_bytes<Format>(weight.inputs);
}

/// Writes one output's part of a block, from `bytes` of codes in a checkpoint's order.
template <typename Format>
void pack_block(const std::uint8_t* codes, std::int64_t bytes, float scale, int output, std::byte* block) {
  typename Format::Group groups[kBlockSteps<Format>] = {};
  if (bytes >= kCodeBytes<Format>) {
    __builtin_memcpy(groups, codes, sizeof groups);
  } else {
    __builtin_memcpy(groups, codes, bytes);
  }
  for (auto& group : groups) group = Format::arrange(group);
  CLEAVE_UNROLLED for (int step = 0; step < kBlockSteps<Format>; ++step) {
    store(block + group_offset<Format>(step, output), groups[step]);
  }
  Format::set_scale(block, output, scale);
}

template <typename Format>
void pack_blocks(const std::uint8_t* codes, const float* scales, int first_output, int outputs,
                 const Panels& weight) {
  const std::int64_t blocks = ceil_div(weight.inputs, Format::kInputs);
  const std::int64_t row_bytes = ceil_div(weight.inputs, Format::kInputs / kCodeBytes<Format>);
  std::byte* panel = panel_of<Format>(weight, first_output);
  for (std::int64_t block = 0; block < blocks; ++block) {
    const std::int64_t first = block * kCodeBytes<Format>;
    for (int output = 0; output < outputs; ++output) {
      pack_block<Format>(codes + output * row_bytes + first, row_bytes - first,
                         scales[output * blocks + block], output, panel + block * kBlockBytes<Format>);
    }
  }
  for (int output = 0; output < outputs; ++output) weight.scales[first_output + output] = Format::kUnit;
}

template <typename Format>
void unpack_blocks(const Panels& weight, int output, float scale, float* row) {
  const std::byte* panel = panel_of<Format>(weight, output);
  const int v = output % kPanelOutputs / kLanes;
  for (int input = 0; input < weight.inputs; ++input) {
    const std::byte* block = panel + input / Format::kInputs * kBlockBytes<Format>;
    const std::byte* groups = block + group_offset<Format>(input % Format::kInputs / Format::kDepth, 0);
    const Floats values =
        Format::column(groups, v, input % Format::kDepth) * Format::kUnit * Format::scales(block, v);
    row[input] = values[output % kLanes] * scale;
  }
}

}  // namespace cleave::cpu::CLEAVE_ISA

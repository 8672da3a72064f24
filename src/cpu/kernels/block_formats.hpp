#pragma once

#include "cpu/kernels/lane_fields.hpp"

// The panels of block-scaled encodings. A panel is a row of blocks, padded with zeros to a whole one. A block
// is its outputs' scales, and then kRuns runs of their codes. Values are in the unit that is cheapest to
// decode, and `row_scale` makes up for that once for each sum.
namespace cleave::cpu::CLEAVE_ISA {

/// One run, of groups as in formats.hpp.
struct Float8 {
  using Group = std::uint16_t;
  static constexpr int kInputs = scale_block(WeightEncoding::float8);
  static constexpr int kRuns = 1;
  static constexpr int kDepth = 2;
  static constexpr int kCodeBytes = kInputs;  // of one output's block in `Codes`, as is the next
  static constexpr int kScales = 1;
  static constexpr std::int64_t kScaleBytes = kPanelOutputs * sizeof(float);
  static constexpr std::int64_t kRunBytes = std::int64_t{kPanelOutputs} * kInputs;
  static constexpr float kUnit = 0x1p8F;

  /// The ith value of each group in the vth vector after `groups`, which is at an even vector of its step.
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

  static constexpr std::int64_t group_offset(std::int64_t step, int output) {
    return kScaleBytes + (step * kPanelOutputs + output) * static_cast<std::int64_t>(sizeof(Group));
  }

  static float row_scale(const float* /*scales*/) { return kUnit; }

  static void pack(const std::uint8_t* codes, const float* scales, int output, std::byte* block) {
    CLEAVE_UNROLLED for (std::int64_t step = 0; step < kInputs / kDepth; ++step) {
      store(block + group_offset(step, output), load<Group>(codes + step * kDepth));
    }
    store(block + output * sizeof(float), *scales);
  }
};

constexpr int kRunInputs = 32;  // of IntegerFormat
constexpr int kRunQuads = kRunInputs / 4;

/// Some bits of each code of a run. Each byte of a word has those of 8 / `width` codes, which are four apart,
/// so one shift and one mask give a quad: four consecutive inputs, a byte each.
template <int width>
struct BitPlane {
  static constexpr int kQuadsInWord = 8 / width;
  static constexpr std::int64_t kBytes = kVectorBytes * width * kPanelVectors;
  static constexpr std::uint32_t kMask = ((1U << width) - 1) * 0x01010101U;

  /// Moved `up` bits.
  static Words read(const std::byte* plane, int quad, int v, int up = 0) {
    const auto words = load<Words>(plane + (quad / kQuadsInWord * kPanelVectors + v) * kVectorBytes);
    const int down = quad % kQuadsInWord * width - up;
    return (down >= 0 ? words >> down : words << -down) & kMask << up;
  }

  /// Takes the bits from bit `up` of the bytes of `quads`.
  static void write(std::byte* plane, const std::uint32_t* quads, int output, int up = 0) {
    CLEAVE_UNROLLED for (int index = 0; index < width; ++index) {
      std::uint32_t word = 0;
      CLEAVE_UNROLLED for (int i = 0; i < kQuadsInWord; ++i) word |= (*quads++ >> up & kMask) << i * width;
      store(plane + (index * kPanelOutputs + output) * sizeof word, word);
    }
  }
};

/// A group's values are its levels times `scale`, less `minimum`.
struct GroupScales {
  Floats scale, minimum;
};

/// Any encoding whose levels are small integers. A run is 32 inputs: a plane of their low 2, 4 or 8 bits, and
/// one of any others. With a codebook, it is a plane of signs and then the indices, as lane fields.
template <WeightEncoding encoding>
struct IntegerFormat {
  static constexpr EncodingInfo kInfo = info_of(encoding);
  static constexpr int kInputs = kInfo.block.values;
  static constexpr int kRuns = kInputs / kRunInputs;
  static constexpr int kGroups = kInfo.groups();
  static constexpr int kCodeBytes = value_bytes(encoding, kInputs);
  static constexpr int kScales = kInfo.scales_per_block();
  static constexpr std::int64_t kScaleBytes =
      (kInfo.block.bits() + kGroups * kInfo.group.bits()) * kPanelOutputs / 8;
  static constexpr std::int64_t kRunBytes = (kInfo.block_bits() * kPanelOutputs / 8 - kScaleBytes) / kRuns;

  static constexpr int extreme_level(int sign) {
    int extreme = 0;
    for (int code = 0; code < 1 << kBits; ++code) extreme = greater(extreme, sign * kInfo.codes.level(code));
    return extreme;
  }

  /// The levels of a quad of the vth vector, each plus kOffset.
  static Ints levels(const std::byte* run, int quad, int v) {
    if constexpr (kInfo.codes.has_table()) {
      constexpr auto kLevels = __builtin_bit_cast(ByteTable, kInfo.codes.table);
      return look_up_bytes(bits_as<ByteTable>(bits_as<UnsignedTable>(kLevels) + std::uint8_t{kOffset}),
                           codes(run, quad, v));
    } else {
      return bits_as<Ints>(codes(run, quad, v));
    }
  }

  static GroupScales scales(const std::byte* block, int group, int v) {
    const Floats scale = BlockScale::read(block, 0, v);
    const Floats minimum = BlockMinimum::kBits > 0 ? BlockMinimum::read(block, BlockScale::kBits, v) : scale;
    return {scale * GroupScale::read(block, offset_of(group), v),
            kHasMinimum ? minimum * GroupMinimum::read(block, offset_of(group) + GroupScale::kBits, v)
                        : Floats{}};
  }

  static float row_scale(const float* scales) {
    return kInfo.codes.unit * (kInfo.block.scale == ScaleType::row ? *scales : 1);
  }

  static void pack(const std::uint8_t* codes, const float* scales, int output, std::byte* block) {
    BlockScale::write(block, 0, output, *scales++);
    if (BlockMinimum::kBits > 0) BlockMinimum::write(block, BlockScale::kBits, output, *scales++);
    for (int group = 0; group < kGroups; ++group) {
      if (GroupScale::kBits > 0) GroupScale::write(block, offset_of(group), output, *scales++);
      if (GroupMinimum::kBits > 0)
        GroupMinimum::write(block, offset_of(group) + GroupScale::kBits, output, *scales++);
    }
    for (int run = 0; run < kRuns; ++run, codes += kCodeBytes / kRuns)
      pack_run(codes, output, block + kScaleBytes + run * kRunBytes);
  }

  static constexpr int kBits = kInfo.codes.bits;
  static constexpr bool kHasMinimum = kInfo.has_minimum();
  static constexpr int kRange = extreme_level(-1) + extreme_level(1);
  /// What makes the levels unsigned, or if they span more than seven bits, what `dot_int8` needs.
  static constexpr int kOffset = kRange < 128 ? extreme_level(-1) : kInt8WeightOffset;

 private:
  using UnsignedTable = std::uint8_t __attribute__((vector_size(sizeof(ByteTable))));
  using BlockScale = ScaleField<kInfo.block.scale>;
  using BlockMinimum = ScaleField<kInfo.block.minimum>;
  using GroupScale = ScaleField<kInfo.group.scale>;
  using GroupMinimum = ScaleField<kInfo.group.minimum>;

  static constexpr int kLowBits = kBits == 8 ? 8 : kBits >= 4 ? 4 : 2;
  static constexpr int kEntryQuads = kInfo.codes.codebook.values / 4;
  static constexpr int kIndexBits = kInfo.codes.codebook.index_bits;
  static constexpr int kIndicesLength = (kRunBytes - BitPlane<1>::kBytes) * 8 / kLanes;

  static constexpr int offset_of(int group) {
    return BlockScale::kBits + BlockMinimum::kBits + group * (GroupScale::kBits + GroupMinimum::kBits);
  }
  static constexpr int index_place(int quad, int v) {
    return (quad / kEntryQuads * kPanelVectors + v) * kIndexBits;
  }

  static Words codes(const std::byte* run, int quad, int v) {
    if constexpr (kEntryQuads > 0) {
      constexpr const std::uint32_t* kEntries = kInfo.codes.codebook.entries;
      const Words indices =
          field_on_top<kIndexBits, kIndicesLength>(run + BitPlane<1>::kBytes, index_place(quad, v));
      const Words entries = gather(kEntries, indices >> (32 - kIndexBits));
      const Words magnitudes = kEntryQuads == 1 ? entries : entries >> quad % 2 * 4 & 0x07070707;
      return magnitudes | BitPlane<1>::read(run, quad, v, 3);
    } else if constexpr (kBits > kLowBits) {
      return BitPlane<kLowBits>::read(run, quad, v) |
             BitPlane<kBits - kLowBits>::read(run + BitPlane<kLowBits>::kBytes, quad, v, kLowBits);
    } else {
      return BitPlane<kLowBits>::read(run, quad, v);
    }
  }

  static void pack_run(const std::uint8_t* codes, int output, std::byte* run) {
    std::uint32_t quads[kRunQuads];
    CLEAVE_UNROLLED for (int quad = 0; quad < kRunQuads; ++quad, codes += kCodeBytes / kRuns / kRunQuads) {
      if constexpr (kEntryQuads > 0) {
        const std::uint32_t word = load<std::uint16_t>(codes);
        quads[quad] = (word >> kCodebookSignShift) * 0x00204081;  // moves bit i to bit 8 i, among others
        if (quad % kEntryQuads != 0) continue;
        set_field<kIndexBits, kIndicesLength>(run + BitPlane<1>::kBytes, index_place(quad, output / kLanes),
                                              output % kLanes, word);
      } else if constexpr (kBits == 4) {
        const std::uint32_t pairs = codes[0] | codes[1] << 16;
        quads[quad] = pairs | pairs << 4;
      } else {
        quads[quad] = load<std::uint32_t>(codes) ^ (kBits == 8 ? kOffset * 0x01010101U : 0);
      }
    }
    BitPlane<(kEntryQuads > 0 ? 1 : kLowBits)>::write(run, quads, output);
    if constexpr (kBits > kLowBits)
      BitPlane<kBits - kLowBits>::write(run + BitPlane<kLowBits>::kBytes, quads, output, kLowBits);
  }
};

using Mxfp4 = IntegerFormat<WeightEncoding::mxfp4>;

template <typename Format>
constexpr std::int64_t kBlockBytes = Format::kScaleBytes + Format::kRuns * Format::kRunBytes;

template <typename Format>
std::int64_t block_panel_bytes(int inputs) {
  return ceil_div(inputs, Format::kInputs) * kBlockBytes<Format>;
}

template <typename Format>
std::byte* panel_of(const Panels& weight, int output) {
  return weight.data + output / kPanelOutputs * block_panel_bytes<Format>(weight.inputs);
}

template <typename Format>
void pack_blocks(const std::uint8_t* codes, const float* scales, std::int64_t row_bytes, int first_output,
                 int outputs, const Panels& weight) {
  const std::int64_t blocks = ceil_div(weight.inputs, Format::kInputs);
  std::byte* panel = panel_of<Format>(weight, first_output);
  std::uint8_t padded[Format::kCodeBytes] = {};
  for (std::int64_t block = 0; block < blocks; ++block) {
    const std::int64_t first = block * Format::kCodeBytes;
    for (int output = 0; output < outputs; ++output) {
      const std::uint8_t* source = codes + output * row_bytes + first;
      if (row_bytes - first < Format::kCodeBytes)
        source = static_cast<std::uint8_t*>(__builtin_memcpy(padded, source, row_bytes - first));
      Format::pack(source, scales + (output * blocks + block) * Format::kScales, output,
                   panel + block * kBlockBytes<Format>);
    }
  }
  for (int output = 0; output < outputs; ++output)
    weight.scales[first_output + output] = Format::row_scale(scales + output * blocks * Format::kScales);
}

}  // namespace cleave::cpu::CLEAVE_ISA

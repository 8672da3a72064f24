#pragma once

#include "cpu/kernels/vector_math.hpp"

// How each number format is stored. In a packed matrix a vector's lanes are consecutive outputs, and each
// lane holds a group of kDepth consecutive inputs. A matmul therefore adds along the inputs in order and
// never across lanes, which makes it batch-invariant.
//
// `Plain` is one value to a lane. `column(vector, i)` reads the ith value of each lane's group.
namespace cleave::cpu::CLEAVE_ISA {

struct Float32 {
  using Element = float;
  using Plain = Floats;
  static constexpr int kDepth = 1;

  static Floats widen(Plain values) { return values; }
  static Plain narrow(Floats values) { return values; }
  static Floats column(const std::byte* vector, int /*i*/) { return load<Floats>(vector); }
};

struct Float16 {
  using Element = std::uint16_t;
  using Plain = Halves;
  static constexpr int kDepth = 1;

  static Floats widen(Plain values) { return widen_float16(values); }
  static Plain narrow(Floats values) { return narrow_float16(values); }
  static Floats column(const std::byte* vector, int /*i*/) { return widen(load<Halves>(vector)); }
};

struct Bfloat16 {
  using Element = std::uint16_t;
  using Plain = Halves;
  static constexpr int kDepth = 2;

  static Floats widen(Plain values) { return bits_as<Floats>(__builtin_convertvector(values, Words) << 16); }
  static Plain narrow(Floats values) {
    const auto bits = bits_as<Words>(values);
    const Words rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
    return __builtin_convertvector((bits & 0x7FFFFFFF) > 0x7F800000 ? Words{} + 0x7FC0 : rounded, Halves);
  }
  static Floats column(const std::byte* vector, int i) {
    const auto pairs = load<Words>(vector);
    return bits_as<Floats>(i == 0 ? pairs << 16 : pairs & 0xFFFF0000);
  }
};

/// Whole numbers from -127 to 127, plus an offset of 0 or 128. Their scale is kept elsewhere.
template <int offset>
struct OffsetInt8 {
  using Element = std::int8_t;
  using Plain = Bytes;
  static constexpr int kDepth = 4;
  static constexpr float kLargest = 127;
  static constexpr int kOffset = offset;

  static Floats widen(Plain values) { return top_bytes(bits_as<Words>(to_ints(values)) << 24); }
  static Plain narrow(Floats values) { return low_bytes(round_to_ints(values) + kOffset); }
  static Floats column(const std::byte* vector, int i) {
    return top_bytes(load<Words>(vector) << (24 - 8 * i));
  }

  // By way of 16 bits, because g++ would convert lane by lane.
  static Bytes low_bytes(Ints values) {
    return __builtin_convertvector(__builtin_convertvector(values, Halves), Bytes);
  }
  static Ints to_ints(Bytes values) {
    return bits_as<Ints>(__builtin_convertvector(__builtin_convertvector(values, Halves), Words) << 24) >> 24;
  }

 private:
  static Floats top_bytes(Words words) {
    return to_floats(bits_as<Ints>(words - (std::uint32_t{kOffset} << 24)) >> 24);
  }
};

using Int8 = OffsetInt8<kInt8WeightOffset>;  // the offset that the instruction set's dot needs

template <typename Format>
constexpr bool kIsInt8 = sizeof(typename Format::Element) == 1;

constexpr int kPanelVectors = 4;
constexpr int kPanelOutputs = kPanelVectors * kLanes;

template <typename Format>
constexpr std::int64_t kElementBytes = sizeof(typename Format::Element);
template <typename Format>
constexpr std::int64_t kGroupBytes = Format::kDepth * kElementBytes<Format>;
/// One group for every output of a panel.
template <typename Format>
constexpr std::int64_t kStepBytes = kPanelOutputs * kGroupBytes<Format>;

template <typename Format>
std::int64_t panel_bytes(int inputs) {
  return ceil_div(inputs, Format::kDepth) * kStepBytes<Format>;
}

/// Where a value lies in a packed matrix with `inputs` inputs.
template <typename Format>
std::int64_t packed_offset(int inputs, int output, int input) {
  return output / kPanelOutputs * panel_bytes<Format>(inputs) + input / Format::kDepth * kStepBytes<Format> +
         output % kPanelOutputs * kGroupBytes<Format> + input % Format::kDepth * kElementBytes<Format>;
}

/// Writes `row * scale` as one output of a packed matrix.
template <typename Format>
void pack_output(const float* row, int inputs, float scale, int output, std::byte* matrix) {
  std::byte* group = matrix + packed_offset<Format>(inputs, output, 0);
  for_each_vector(inputs, [&](int first, int lanes) {
    const auto values = Format::narrow(load_lanes<Floats>(row + first, lanes) * scale);
    const auto* source = reinterpret_cast<const std::byte*>(&values);
    for (int i = 0; i < ceil_div(lanes, Format::kDepth); ++i, group += kStepBytes<Format>) {
      __builtin_memcpy(group, source + i * kGroupBytes<Format>, kGroupBytes<Format>);
    }
  });
}

}  // namespace cleave::cpu::CLEAVE_ISA

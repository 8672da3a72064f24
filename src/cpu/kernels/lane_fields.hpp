#pragma once

#include "cpu/kernel_table.hpp"
#include "cpu/kernels/rows.hpp"

// Small numbers in a panel, with no bit to spare. Each lane of a run of vectors is one string of bits, from
// the low end of its first word on, and holds the fields of the panel's outputs that share that lane.
namespace cleave::cpu::CLEAVE_ISA {

constexpr std::int64_t kVectorBytes = sizeof(Words);

/// A string of `length` bits may end with half a word.
constexpr bool is_half_word(int word, int length) { return length - 32 * word == 16; }

/// The field of `bits` that begins at bit `first`, at the top of each word. Other bits follow it.
template <int bits, int length>
inline Words field_on_top(const std::byte* string, int first) {
  const auto word = [&](int index) {
    const std::byte* place = string + index * kVectorBytes;
    return is_half_word(index, length) ? __builtin_convertvector(load<Halves>(place), Words)
                                       : load<Words>(place);
  };
  const int end = first % 32 + bits;
  if (end <= 32) return word(first / 32) << (32 - end);
  return word(first / 32 + 1) << (64 - end) | word(first / 32) >> (end - 32);
}

/// Sets a field of one lane, which must be zero so far.
template <int bits, int length>
inline void set_field(std::byte* string, int first, int lane, std::uint32_t value) {
  const auto add = [&](int index, std::uint32_t part) {
    std::byte* place = string + index * kVectorBytes;
    if (is_half_word(index, length)) {
      place += lane * sizeof(std::uint16_t);
      store<std::uint16_t>(place, load<std::uint16_t>(place) | part);
    } else {
      place += lane * sizeof part;
      store(place, load<std::uint32_t>(place) | part);
    }
  };
  value &= ~0U >> (32 - bits);
  add(first / 32, value << first % 32);
  if (first % 32 + bits > 32) add(first / 32 + 1, value >> (32 - first % 32));
}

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

/// One scale or minimum for each output of a panel, after `offset` bits of each output's others. Those of a
/// type that takes no bits are 1.
template <ScaleType type>
struct ScaleField {
  static constexpr int kBits = bits_of(type);

  /// Of the vth vector. The least E8M0, 2^-127, counts as zero.
  static Floats read(const std::byte* string, int offset, int v) {
    if constexpr (kBits == 0) {
      return splat(1.0F);
    } else if constexpr (type == ScaleType::float16) {
      return widen_float16(load<Halves>(string + halves_at(offset) + v * sizeof(Halves)));
    } else {
      const Words top = field_on_top<kBits, 0>(string, offset * kPanelVectors + v * kBits);
      switch (type) {
        case ScaleType::float32: return bits_as<Floats>(top);
        case ScaleType::bfloat16: return bits_as<Floats>(top & 0xFFFF0000);
        case ScaleType::e8m0: return bits_as<Floats>(top >> 1 & 0x7F800000);
        case ScaleType::e4m3: return widen_small_floats<4, 3>(top, 0x1p-6F);
        case ScaleType::odd4: return to_floats(bits_as<Ints>(top >> (31 - kBits) | 1));
        case ScaleType::int6:
        case ScaleType::int8: return to_floats(bits_as<Ints>(top) >> (32 - kBits));
        default: return to_floats(bits_as<Ints>(top >> (32 - kBits)));
      }
    }
  }

  /// For a `value` that the type holds exactly.
  static void write(std::byte* string, int offset, int output, float value) {
    if constexpr (type == ScaleType::float16) {
      const Halves narrowed = narrow_float16(splat(value));
      store<std::uint16_t>(string + halves_at(offset) + output * sizeof(std::uint16_t), narrowed[0]);
    } else if constexpr (kBits > 0) {
      set_field<kBits, 0>(string, offset * kPanelVectors + output / kLanes * kBits, output % kLanes,
                          encode(value));
    }
  }

 private:
  /// The processor widens float16 from a plain array, so those come first and are one.
  static constexpr int halves_at(int offset) { return offset * kPanelOutputs / 8; }

  static std::uint32_t encode(float value) {
    const auto bits = bits_as<std::uint32_t>(value);
    switch (type) {
      case ScaleType::float32: return bits;
      case ScaleType::bfloat16: return bits >> 16;
      case ScaleType::e8m0: return bits >> 23;
      case ScaleType::e4m3: return bits >> 31 << 7 | (bits_as<std::uint32_t>(value * 0x1p-120F) >> 20 & 0x7F);
      case ScaleType::odd4: return static_cast<int>(value) / 2;
      default: return static_cast<int>(value);
    }
  }
};

}  // namespace cleave::cpu::CLEAVE_ISA

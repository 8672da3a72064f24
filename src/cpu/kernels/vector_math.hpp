#pragma once

#include <cstddef>
#include <cstdint>

#include CLEAVE_SIMD_HEADER

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define CLEAVE_UNROLLED _Pragma("GCC unroll 8")

namespace cleave::cpu::CLEAVE_ISA {

// Our own copies of the smallest helpers, for the reason given in kernel_table.hpp.
template <typename T>
constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
constexpr T greater(T a, T b) {
  return a > b ? a : b;
}

constexpr int ceil_div(int count, int unit) { return (count + unit - 1) / unit; }

/// The first `count` lanes from memory, and zeros after them.
template <typename Vector>
inline Vector load_lanes(const void* address, int count) {
  if (count == kLanes) return load<Vector>(address);
  Vector value{};
  __builtin_memcpy(&value, address, count * sizeof value[0]);
  return value;
}

template <typename Vector>
inline void store_lanes(void* address, int count, Vector value) {
  if (count == kLanes) return store(address, value);
  __builtin_memcpy(address, &value, count * sizeof value[0]);
}

/// Calls `visit(first, lanes)` along `count` values. Only the last call can have fewer than kLanes.
template <typename Visit>
[[gnu::always_inline, gnu::flatten]] inline void for_each_vector(int count, const Visit& visit) {
  int first = 0;
  for (; first + kLanes <= count; first += kLanes) visit(first, kLanes);
  if (first < count) visit(first, count - first);
}

inline Ints lane_indices() {
  Ints indices{};
  for (int lane = 0; lane < kLanes; ++lane) indices[lane] = lane;
  return indices;
}

/// Lane by lane, which on Zen 3 is as fast as the gather instruction.
inline Words gather(const std::uint32_t* table, Words indices) {
  return [&]<int... lane>(std::integer_sequence<int, lane...>) {
    return Words{table[indices[lane]]...};
  }(std::make_integer_sequence<int, kLanes>{});
}

/// Lane `i` of vector `j` trades places with lane `j` of vector `i`.
template <int distance = kLanes / 2>
void transpose(Words (&square)[kLanes]) {
  const Ints is_upper = (lane_indices() & distance) != 0;
  _Pragma("GCC unroll 16") for (int i = 0; i < kLanes; ++i) {
    if ((i & distance) != 0) continue;
    const Words low = square[i];
    const Words high = square[i + distance];
    square[i] = is_upper ? swap_lanes<distance>(high) : low;
    square[i + distance] = is_upper ? high : swap_lanes<distance>(low);
  }
  if constexpr (distance > 1) transpose<distance / 2>(square);
}

/// Combines the lanes pairwise, as a fixed tree.
template <int distance = kLanes / 2, typename Vector, typename Combine>
inline auto fold_lanes(Vector lanes, const Combine& combine) {
  if constexpr (distance == 0) {
    return lanes[0];
  } else {
    return fold_lanes<distance / 2>(combine(lanes, swap_lanes<distance>(lanes)), combine);
  }
}

template <typename Vector>
inline auto sum_of_lanes(Vector lanes) {
  return fold_lanes(lanes, [](Vector a, Vector b) { return a + b; });
}

inline float largest_lane(Floats lanes) {
  return fold_lanes(lanes, [](Floats a, Floats b) { return greater(a, b); });
}

inline Floats magnitude(Floats x) { return bits_as<Floats>(bits_as<Words>(x) & 0x7FFFFFFF); }

/// For magnitudes, whose bits are in the order of their values. Unlike `greater`, it never drops a NaN.
inline Floats greater_magnitude(Floats a, Floats b) {
  return bits_as<Floats>(greater(bits_as<Ints>(a), bits_as<Ints>(b)));
}

/// `bounded` if `x` is finite, and otherwise NaN: for a clamp of `x` that is not to hide an overflow.
inline Floats keep_overflow(Floats x, Floats bounded) { return multiply_add(x, Floats{}, bounded); }

/// To the nearest integer, ties to even, for magnitudes below 2^22: the addition pushes the fraction out.
inline Ints round_to_ints(Floats x) {
  constexpr float kShift = 0x1.8p23F;
  return bits_as<Ints>(bits_as<Words>(x + kShift) - bits_as<std::uint32_t>(kShift));
}

inline Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

/// e^x within 2 ulp; exactly 1 at 0, and exactly 0 from where the result would be subnormal.
inline Floats exponential(Floats x) {
  constexpr float kSmallest = -87.0F;
  constexpr float kLargest = 88.0F;
  const Floats bounded = greater(splat(kSmallest), lesser(splat(kLargest), x));
  const Ints twos = round_to_ints(bounded * 1.44269504F);
  // ln 2 in two parts, the first short enough for its product to be exact.
  Floats rest = multiply_add(to_floats(twos), splat(-0.693359375F), bounded);
  rest = multiply_add(to_floats(twos), splat(2.12194440e-4F), rest);

  constexpr float kTaylor[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F};
  Floats series = splat(1.0F / 5040);
  CLEAVE_UNROLLED for (const float coefficient : kTaylor) series =
      multiply_add(series, rest, splat(coefficient));
  const auto power = bits_as<Floats>((bits_as<Words>(twos) + 127) << 23);
  return x < kSmallest ? Floats{} : series * power;
}

}  // namespace cleave::cpu::CLEAVE_ISA

#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <numbers>

// Elementary functions for all that reaches the output. C libraries differ in their last bits, whereas these
// use only operations that IEEE 754 defines exactly. They are within a few ulp of a double.
namespace cleave::math {
namespace detail {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// To the nearest integer, for magnitudes below 2^51: the addition pushes the fraction out.
constexpr double nearest(double x) { return x + 0x1.8p52 - 0x1.8p52; }

/// 1 / first!, 1 / (first + step)!, and so on.
template <int count>
constexpr std::array<double, count> inverse_factorials(int first, int step) {
  std::array<double, count> inverses{};
  for (int term = 0; term < count; ++term) {
    double factorial = 1;
    for (int factor = 2; factor <= first + term * step; ++factor) factorial *= factor;
    inverses[term] = 1 / factorial;
  }
  return inverses;
}

/// Lowest power first. The even and the odd powers are two Horner chains, which a core runs side by side.
template <std::size_t count>
constexpr double polynomial(double x, const std::array<double, count>& coefficients) {
  static_assert(count % 2 == 0);
  double even = 0;
  double odd = 0;
#pragma GCC unroll 8
  for (std::size_t left = count; left > 0; left -= 2) {
    even = even * (x * x) + coefficients[left - 2];
    odd = odd * (x * x) + coefficients[left - 1];
  }
  return even + odd * x;
}

/// 2^twos * e^rest, for a small `rest`. What would be subnormal is zero.
constexpr double scaled_exp(double twos, double rest) {
  if (twos < -1021) return 0;
  if (twos > 1023) return kInfinity;
  constexpr auto kTaylor = inverse_factorials<14>(0, 1);
  // The shift leaves the biased exponent in the low bits.
  const auto power = std::bit_cast<double>(std::bit_cast<std::uint64_t>(twos + (0x1.8p52 + 1023)) << 52);
  return polynomial(rest, kTaylor) * power;
}

// ln 2 in two parts, the first short enough for its product with an exponent to be exact.
constexpr double kLn2High = 0x1.62e43p-1;
constexpr double kLn2Low = -0x1.05c610ca86c39p-29;

}  // namespace detail

constexpr double exp(double x) {
  const double twos = detail::nearest(x * std::numbers::log2e);
  return detail::scaled_exp(twos, x - twos * detail::kLn2High - twos * detail::kLn2Low);
}

constexpr double exp2(double x) {
  const double twos = detail::nearest(x);
  return detail::scaled_exp(twos, (x - twos) * std::numbers::ln2);
}

/// A subnormal `x` counts as zero.
constexpr double log(double x) {
  if (x < 0) return std::numeric_limits<double>::quiet_NaN();
  if (x < std::numeric_limits<double>::min()) return -detail::kInfinity;
  if (!(x < detail::kInfinity)) return x;
  // x = 2^twos * m, with m between the square roots of a half and of two.
  const auto bits = std::bit_cast<std::int64_t>(x);
  const std::int64_t twos = (bits - std::bit_cast<std::int64_t>(std::numbers::sqrt2 / 2)) >> 52;
  const auto m = std::bit_cast<double>(bits - (twos << 52));
  // log m = 2 atanh s
  constexpr std::array kAtanh = {1.0,      1.0 / 3,  1.0 / 5,  1.0 / 7,  1.0 / 9,
                                 1.0 / 11, 1.0 / 13, 1.0 / 15, 1.0 / 17, 1.0 / 19};
  const double s = (m - 1) / (m + 1);
  const auto k = static_cast<double>(twos);
  return k * detail::kLn2High + (2 * s * detail::polynomial(s * s, kAtanh) + k * detail::kLn2Low);
}

/// log(1 + x). The quotient cancels the rounding of the sum.
constexpr double log1p(double x) {
  const double sum = 1 + x;
  return sum == 1 || sum == detail::kInfinity ? x : log(sum) * (x / (sum - 1));
}

constexpr double sigmoid(double x) { return 1 / (1 + exp(-x)); }

struct CosineAndSine {
  double cosine;
  double sine;
};

/// Accurate to about 1e-16 for angles below 2^29. Larger ones lose digits.
constexpr CosineAndSine cosine_and_sine(double angle) {
  const double quarters = detail::nearest(angle * (2 / std::numbers::pi));
  // Half of pi in three parts, the first two short enough for their products to be exact.
  const double r =
      angle - quarters * 0x1.921fb6p0 + quarters * 0x1.777a5cp-25 + quarters * 0x1.ee59d9cceba4p-50;
  constexpr auto kCosine = detail::inverse_factorials<10>(0, 2);
  constexpr auto kSine = detail::inverse_factorials<8>(1, 2);
  const double cosine = detail::polynomial(-r * r, kCosine);
  const double sine = r * detail::polynomial(-r * r, kSine);
  switch (std::bit_cast<std::uint64_t>(quarters + 0x1.8p52) % 4) {
    case 0: return {cosine, sine};
    case 1: return {-sine, cosine};
    case 2: return {-cosine, -sine};
    default: return {sine, -cosine};
  }
}

}  // namespace cleave::math

#include "base/elementary.hpp"

#include <cmath>
#include <random>

#include <gtest/gtest.h>

namespace cleave {
namespace {

constexpr int kDraws = 20000;

/// Against the C library's long double, to a few ulp.
void expect_close(double (*ours)(double), long double (*reference)(long double), double x) {
  const long double expected = reference(x);
  ASSERT_LE(std::abs(ours(x) - expected), 1e-15L * std::abs(expected)) << x;
}

TEST(Elementary, ExponentialsAndLogarithmsMatchTheCLibrary) {
  std::mt19937 random(1);
  std::uniform_real_distribution<double> unit(-1, 1);
  for (int draw = 0; draw < kDraws && !HasFailure(); ++draw) {
    const double x = unit(random) * (draw % 2 == 0 ? 700 : 1);
    expect_close(math::exp, expl, x);
    expect_close(math::exp2, exp2l, x);
    expect_close(math::log, logl, std::exp(x));
    expect_close(math::log1p, log1pl, std::exp(x));
  }
}

TEST(Elementary, CosineAndSineMatchTheCLibraryAtAnyPosition) {
  std::mt19937 random(2);
  std::uniform_real_distribution<float> unit(-1, 1);
  for (int draw = 0; draw < kDraws; ++draw) {
    const double angle = std::ldexp(unit(random), draw % 29);
    const auto [cosine, sine] = math::cosine_and_sine(angle);
    ASSERT_NEAR(cosine, std::cos(angle), 4e-16) << angle;
    ASSERT_NEAR(sine, std::sin(angle), 4e-16) << angle;
  }
}

TEST(Elementary, IsExactAtTheEdgesAndKeepsANaN) {
  EXPECT_EQ(math::exp(0), 1);
  EXPECT_EQ(math::exp2(-3), 0.125);
  EXPECT_EQ(math::log(1), 0);
  EXPECT_EQ(math::log(0), -INFINITY);
  EXPECT_EQ(math::cosine_and_sine(0).cosine, 1);
  for (const double huge : {1e4, 1e30, HUGE_VAL}) {
    EXPECT_EQ(math::exp(-huge), 0);
    EXPECT_EQ(math::exp2(huge), INFINITY);
    EXPECT_EQ(math::sigmoid(huge), 1);
    EXPECT_EQ(math::sigmoid(-huge), 0);
  }
  EXPECT_EQ(math::log1p(INFINITY), INFINITY);
  for (const auto function : {math::exp, math::exp2, math::log, math::log1p, math::sigmoid})
    EXPECT_TRUE(std::isnan(function(NAN)));
  EXPECT_TRUE(std::isnan(math::log(-1)));
}

}  // namespace
}  // namespace cleave

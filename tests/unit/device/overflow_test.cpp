#include <algorithm>
#include <cmath>

#include "device/device_fixture.hpp"
#include "device/weight_formats.hpp"

// An infinity or a NaN must never turn back into a plausible number.
namespace cleave {
namespace {

constexpr std::array kNotFinite = {INFINITY, -INFINITY, NAN, -NAN};
constexpr std::array<WeightFormat, 7> kRoundingFormats = {{
    {WeightEncoding::bfloat16, false},
    {WeightEncoding::float16, false},
    {WeightEncoding::int8, true},
    {WeightEncoding::int8, false},
    {WeightEncoding::int8, false, true},
    {WeightEncoding::mxfp4, true},
    {WeightEncoding::mxfp4, false},
}};

int count_finite(const Matrix& x, int row) {
  const Matrix own = x.slice_rows(row, 1);
  return static_cast<int>(
      std::ranges::count_if(own.values, [](float value) { return std::isfinite(value); }));
}

TEST_P(DeviceOps, LinearSpreadsOneBadInputOverItsRowAlone) {
  for (const WeightFormat format : kRoundingFormats) {
    const auto weight = pack(random(33, kSeveralBlocks), format);
    for (const int rows : {2, 9}) {
      const Matrix clean = random(rows, kSeveralBlocks);
      const Matrix expected = linear(clean, *weight).slice_rows(1, rows - 1);
      for (int col = 0; const float bad : kNotFinite) {
        Matrix x = clean;
        x(0, col) = bad;
        const Matrix result = linear(x, *weight);
        ASSERT_EQ(count_finite(result, 0), 0) << describe(format) << ", " << bad << " at " << col;
        ASSERT_TRUE(same_bits(result.slice_rows(1, rows - 1), expected)) << describe(format);
        col += (kSeveralBlocks - 1) / 3;
      }
    }
  }
}

TEST_P(DeviceOps, RoundingKeepsABadWeightBad) {
  for (const WeightFormat format : kRoundingFormats) {
    for (const float bad : kNotFinite) {
      Matrix weight = random(7, 200);
      weight(3, 70) = bad;
      const Matrix result = linear(random(1, weight.cols), *pack(weight, format));
      ASSERT_FALSE(std::isfinite(result(0, 3))) << describe(format) << ", " << bad;
      ASSERT_EQ(count_finite(result, 0), 6) << describe(format) << ", " << bad;
    }
  }
}

TEST_P(DeviceOps, ClampDoesNotHideAnOverflow) {
  const Tensor x = upload(Matrix::of(1, kNotFinite.size(), [](int, int col) { return kNotFinite[col]; }));
  device().clamp(x, 1);
  EXPECT_EQ(count_finite(download(x), 0), 0);
}

TEST_P(DeviceOps, AnExpertsLimitDoesNotHideAnOverflow) {
  const Expert expert{pack(Matrix(64, 7, 1), {}), pack(Matrix(64, 7, -1), {}), pack(random(7, 64), {}), 10};
  Matrix x = random(1, 7);
  x(0, 3) = 1e5F;
  const Tensor out = blank(1, 7);
  run_expert({&expert, upload(x, DType::float16), std::array{0}, out});
  EXPECT_EQ(count_finite(download(out), 0), 0);
}

TEST_P(DeviceOps, RmsNormDoesNotHideAnOverflowOfItsSquares) {
  Matrix values = random(2, 65);
  values(0, 9) = 1e20F;
  const Tensor x = upload(values);
  device().rms_norm(x, upload(Matrix(1, 65, 1)), 1e-6F, x);
  EXPECT_EQ(count_finite(download(x), 0), 0);
  EXPECT_EQ(count_finite(download(x), 1), 65);
}

}  // namespace
}  // namespace cleave

#include <algorithm>
#include <bit>
#include <cmath>

#include "device/device_fixture.hpp"

namespace cleave {
namespace {

constexpr int kHalves = 1 << 16;

Reference normalized(const Matrix& x, const Matrix& norm_weight, double epsilon) {
  return Reference::of(x.rows, x.cols, [&](int row, int col) {
    const int first = col - col % norm_weight.cols;
    double squares = 0;
    for (int i = first; i < first + norm_weight.cols; ++i) squares += double{x(row, i)} * x(row, i);
    const double value =
        x(row, col) / std::sqrt(squares / norm_weight.cols + epsilon) * norm_weight(0, col - first);
    return Bounded{value, (norm_weight.cols / 2.0 + 6) * kRoundoff * std::abs(value)};
  });
}

TEST_P(DeviceOps, RmsNormMatchesFloat64) {
  constexpr float kEpsilon = 1e-5F;
  for (const int width : kSizes) {
    for (const auto& [runs, deviation] : {std::pair{1, 100.0}, {3, 0.003}}) {  // where epsilon counts, too
      Matrix x = random(4, runs * width, deviation);
      std::ranges::fill(x.row(2), 0);
      const Matrix norm_weight = random(1, width);
      const Tensor in = upload(x);
      const Tensor out = blank(x.rows, x.cols);
      device().rms_norm(in, upload(norm_weight), kEpsilon, out);
      ASSERT_TRUE(is_within(download(out), normalized(x, norm_weight, kEpsilon))) << runs << " x " << width;
      device().rms_norm(in, upload(norm_weight), kEpsilon, in);
      ASSERT_TRUE(same_bits(download(in), download(out))) << "in place, " << runs << " x " << width;
    }
  }
}

TEST_P(DeviceOps, RopeMatchesFloat64) {
  for (const int half : kSizes) {
    const Matrix x = random(3, 3 * 2 * half);
    const Matrix angles = random(x.rows, 2 * half);
    const Tensor heads = upload(x);
    device().rope(heads, upload(angles), RopeStyle::neox);
    const Reference expected = Reference::of(x.rows, x.cols, [&](int row, int col) {
      const double partner = col / half % 2 == 0 ? -x(row, col + half) : x(row, col - half);
      const double along = double{x(row, col)} * angles(row, col % half);
      const double across = partner * angles(row, half + col % half);
      return Bounded{along + across, 3 * kRoundoff * (std::abs(along) + std::abs(across))};
    });
    ASSERT_TRUE(is_within(download(heads), expected)) << "heads of " << 2 * half;
  }
}

TEST_P(DeviceOps, PartialRopeIsRopeOnTheStartOfEachHead) {
  constexpr int kHeadCols = 45;
  const Matrix x = random(3, 3 * kHeadCols);
  const Tensor angles = upload(random(x.rows, 18));
  for (const RopeStyle style : {RopeStyle::neox, RopeStyle::interleaved}) {
    const Tensor together = upload(x);
    const Tensor apart = upload(x);
    device().partial_rope(together, kHeadCols, angles, style);
    for (int col = 0; col < x.cols; col += kHeadCols)
      device().rope(apart.slice_cols(col, angles.cols), angles, style);
    EXPECT_TRUE(same_bits(download(together), download(apart)));
  }
}

TEST_P(DeviceOps, ClampLimitsBothSigns) {
  for (const int width : kSizes) {
    Matrix x = random(5, width);
    x(0, 0) = 3e38F;
    x(1, 0) = -3e38F;
    const Tensor tensor = upload(x);
    device().clamp(tensor, 0.75F);
    for (float& value : x.values) value = std::abs(value) > 0.75F ? std::copysign(0.75F, value) : value;
    ASSERT_TRUE(same_bits(download(tensor), x)) << width;
  }
}

TEST_P(DeviceOps, AddScaledMatchesFloat64) {
  constexpr float kScale = 0.22F;
  for (const int width : kSizes) {
    const Matrix x = random(3, width);
    const Matrix start = random(3, width);
    const Tensor sum = upload(start);
    device().add_scaled(upload(x), kScale, sum);
    const Reference expected = Reference::of(x.rows, width, [&](int row, int col) {
      const double term = double{kScale} * x(row, col);
      return Bounded{start(row, col) + term, 3 * kRoundoff * (std::abs(start(row, col)) + std::abs(term))};
    });
    ASSERT_TRUE(is_within(download(sum), expected)) << width;
  }
}

TEST_P(DeviceOps, GatherCopiesAndRoundsTheListedRows) {
  const std::vector<int> rows = {4, 0, 4, 2, 1, 1};
  for (const DType type : kFloatingTypes) {
    for (const int width : kSizes) {
      const Matrix x = random(5, width);
      const Tensor out = blank(std::ssize(rows), width, type);
      device().gather(upload(x), rows, out);
      const auto expected = [&](int row, int col) { return round_to(type, x(rows[row], col)); };
      ASSERT_TRUE(same_bits(download(out), Matrix::of(out.rows, width, expected)))
          << name_of(type) << " " << width;
    }
  }
}

TEST_P(DeviceOps, WidensEveryHalf) {
  for (const DType type : {DType::bfloat16, DType::float16}) {
    const auto bits = Grid<std::uint16_t>::of(1, kHalves, [](int, int col) { return col; });
    const auto bytes = std::as_bytes(std::span(bits.values));
    const Tensor as_halves = upload_bytes(bytes, type, 1, kHalves);
    Matrix expected(1, kHalves);
    widen(type, bytes.data(), expected.values);
    EXPECT_TRUE(same_bits(download(as_halves), expected)) << name_of(type);
  }
}

TEST_P(DeviceOps, NarrowsEveryHalfAndEveryTie) {
  for (const auto& [type, decode] :
       {std::pair{DType::bfloat16, &from_bfloat16}, {DType::float16, &from_float16}}) {
    Matrix x(5, kHalves);
    for (int bits = 0; bits < kHalves; ++bits) {
      const float value = x(0, bits) = decode(bits);
      const float tie = x(1, bits) = value + (decode(bits | 1) - decode(bits & ~1)) / 2;
      x(2, bits) = std::nextafter(tie, -INFINITY);
      x(3, bits) = std::nextafter(tie, INFINITY);
      // Every exponent, and NaNs that truncating would make infinite or rounding would carry out of.
      x(4, bits) = std::bit_cast<float>(bits << 16 | (bits % 2 == 0 ? 0x0001 : 0xFFFF));
    }
    const Tensor out = blank(x.rows, x.cols, type);
    device().gather(upload(x), std::array{0, 1, 2, 3, 4}, out);
    for (float& value : x.values) value = round_to(type, value);
    EXPECT_TRUE(same_bits(download(out), x)) << name_of(type);
  }
}

TEST_P(DeviceOps, RowOpsGiveARowTheSameBitsInAnyBatchOnAnyThreads) {
  const Matrix x = random(101, 9 * 130);  // enough for several tasks
  const Matrix angles = random(x.rows, 130);
  const auto run = [&](int first, int count, int threads) {
    use_threads(threads);
    const Tensor rows = upload(x.slice_rows(first, count));
    const Tensor sum = blank(count, x.cols);
    const std::vector<int> order = Grid<int>::of(1, count, [](int, int col) { return col; }).values;
    device().rms_norm(rows, upload(angles.slice_rows(0, 1)), 1e-6F, rows);
    device().rope(rows, upload(angles.slice_rows(first, count)), RopeStyle::neox);
    device().clamp(rows, 2);
    device().gather(rows, order, sum);
    device().add_scaled(rows, 0.7F, sum);
    return download(sum);
  };
  const Matrix whole = run(0, x.rows, 1);
  EXPECT_TRUE(same_bits(run(0, x.rows, 3), whole));
  for (const int row : {0, 29, 100}) EXPECT_TRUE(same_bits(run(row, 1, 2), whole.slice_rows(row, 1))) << row;
}

TEST_P(DeviceOps, RowOpsOnNoRowsWriteNothing) {
  const Matrix before = random(1, 8);
  const Tensor row = upload(before);
  const Tensor none = row.slice_rows(0, 0);
  device().upload({}, none);
  device().download(none, {});
  device().rms_norm(none, row, 1, none);
  device().rope(none, none, RopeStyle::neox);
  device().clamp(none, 0);
  device().add_scaled(none, 1, none);
  device().gather(row, {}, none);
  EXPECT_TRUE(same_bits(download(row), before));
}

}  // namespace
}  // namespace cleave

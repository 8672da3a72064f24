#include <cmath>
#include <numeric>

#include "device/device_fixture.hpp"

namespace cleave {
namespace {

constexpr double kError = 2e-5;  // of values near 1, after some dozens of float32 operations

Reference pooled_in_float64(const Matrix& values, const Matrix& gates, const Matrix& bias, int cols) {
  const int ratio = bias.rows;
  return Reference::of(values.rows / ratio, cols, [&](int entry, int col) {
    const bool overlaps = values.cols > cols;
    double total = 0;
    double sum = 0;
    for (int token = std::max(overlaps ? entry - 1 : entry, 0) * ratio; token < (entry + 1) * ratio;
         ++token) {
      const int channel = overlaps && token >= entry * ratio ? cols + col : col;
      const double weight = std::exp(double{gates(token, channel)} + bias(token % ratio, channel));
      total += weight;
      sum += weight * values(token, channel);
    }
    return Bounded{sum / total, kError};
  });
}

TEST_P(DeviceOps, GatedPoolMatchesFloat64WithTheSameBitsInAnyChunks) {
  constexpr int kTokens = 45;
  use_threads(2);
  for (const int cols : kSizes) {
    for (const int ratio : {4, 16}) {
      const int open = ratio == 4 ? 2 : 1;
      const Matrix values = random(kTokens, open * cols);
      const Matrix gates = random(kTokens, open * cols, 3);
      const Matrix bias = random(ratio, open * cols);
      const auto run = [&](int chunk) {
        const CacheTensor state{blank(2 * open * GatedPoolArgs::kStateRows, cols),
                                open * GatedPoolArgs::kStateRows};
        const Tensor out = blank(kTokens / ratio, cols);
        GatedPoolArgs args{upload(values), upload(gates), upload(bias), {}, state};
        for (int first = 0; first < kTokens; first += chunk) {
          const SequenceSpan span{first, std::min(chunk, kTokens - first), first, {}, 1};
          args.sequences = {&span, 1};
          args.out = out.slice_rows(first / ratio, span.end_position() / ratio - first / ratio);
          device().gated_pool(args);
        }
        return download(out);
      };
      const Matrix whole = run(kTokens);
      ASSERT_TRUE(is_within(whole, pooled_in_float64(values, gates, bias, cols))) << cols << " by " << ratio;
      for (const int chunk : {1, 3, 17}) ASSERT_TRUE(same_bits(run(chunk), whole)) << cols << " in " << chunk;
    }
  }
}

TEST_P(DeviceOps, HyperConnectionsFollowTheirCoefficients) {
  constexpr int kTokens = 6;
  constexpr int kStreams = 3;
  constexpr int kCount = kStreams * (kStreams + 2);
  constexpr float kEpsilon = 1e-6F;
  for (const int cols : kSizes) {
    const Matrix x = random(kTokens, kStreams * cols);
    const Matrix projection = random(kCount, x.cols, 1 / std::sqrt(x.cols));
    const Matrix affine = random(2, kCount, 0.5);
    const auto read = [&](Tensor streams) {
      const HcPreArgs args{streams, upload(projection),          upload(affine),           kEpsilon, kEpsilon,
                           200,     blank(streams.rows, kCount), blank(streams.rows, cols)};
      device().hc_pre(args);
      return args;
    };
    const HcPreArgs args = read(upload(x));
    const Matrix shares = download(args.coefficients);
    ASSERT_TRUE(agrees(download(read(args.streams.slice_rows(3, 1)).coefficients), shares.slice_rows(3, 1)));

    const auto sum_over = [](int count, const auto& term) {
      double sum = 0;
      for (int i = 0; i < count; ++i) sum += term(i);
      return sum;
    };
    ASSERT_TRUE(is_within(
        download(args.coefficients.slice_cols(0, 2 * kStreams)),
        Reference::of(kTokens, 2 * kStreams, [&](int row, int i) {
          const double rms =
              std::sqrt(sum_over(x.cols, [&](int c) { return x(row, c) * x(row, c); }) / x.cols + kEpsilon);
          const double z = sum_over(x.cols, [&](int c) { return x(row, c) * projection(i, c); }) / rms;
          const double share = 1 / (1 + std::exp(-z * affine(0, i) - affine(1, i)));
          return Bounded{i < kStreams ? share + kEpsilon : 2 * share, kError};
        })));
    const auto carried = [&](int row, int from, int to) { return shares(row, (2 + from) * kStreams + to); };
    for (int line = 0; line < kStreams; ++line) {
      ASSERT_NEAR(sum_over(kStreams, [&](int i) { return carried(0, line, i); }), 1, kError);
      ASSERT_NEAR(sum_over(kStreams, [&](int i) { return carried(0, i, line); }), 1, kError);
    }
    ASSERT_TRUE(is_within(
        download(args.out), Reference::of(kTokens, cols, [&](int row, int col) {
          return Bounded{sum_over(kStreams, [&](int i) { return shares(row, i) * x(row, i * cols + col); }),
                         kError};
        })));

    const Matrix update = random(kTokens, cols);
    device().hc_post(upload(update), args.coefficients, args.streams);
    ASSERT_TRUE(is_within(download(args.streams), Reference::of(kTokens, x.cols, [&](int row, int col) {
                            const double kept = sum_over(kStreams, [&](int i) {
                              return carried(row, i, col / cols) * x(row, i * cols + col % cols);
                            });
                            return Bounded{
                                kept + shares(row, kStreams + col / cols) * update(row, col % cols), kError};
                          })));
  }
}

}  // namespace
}  // namespace cleave

#include <cmath>

#include "cpu/kernel_table.hpp"
#include "device/device_fixture.hpp"

// WeightFormat::hadamard. The rotation is the Device's own, so errors are bounded by lengths, which it keeps.
namespace cleave {
namespace {

constexpr std::array<WeightFormat, 3> kHadamardFormats = {{{WeightEncoding::float32, true, true},
                                                           {WeightEncoding::int8, true, true},
                                                           {WeightEncoding::int8, false, true}}};
constexpr std::array kWidths = {1, 7, 16, 63, 64, 65, 129, 200, 3 * cpu::kBlockInputs - 1};

double dot(const Matrix& a, int a_row, const Matrix& b, int b_row) {
  double sum = 0;
  for (int col = 0; col < a.cols; ++col) sum += double{a(a_row, col)} * b(b_row, col);
  return sum;
}

double length(const Matrix& x, int row) { return std::sqrt(dot(x, row, x, row)); }

/// For each unit of the two rows' lengths. In int8 the worst case would allow anything, so this is about
/// seven deviations of the noise from rounding two bell-shaped rows.
double relative_error(WeightFormat format, int width) {
  return format.encoding == WeightEncoding::int8 ? 0.08 / std::sqrt(width) : (width + 32) * kRoundoff;
}

Reference expected_matmul(const Matrix& x, const Matrix& weight, WeightFormat format) {
  return Reference::of(x.rows, weight.rows, [&](int row, int output) {
    return Bounded{dot(x, row, weight, output),
                   relative_error(format, x.cols) * length(x, row) * length(weight, output)};
  });
}

TEST_P(DeviceOps, HadamardLinearMatchesFloat64WithTheSameBitsForOneRow) {
  for (const WeightFormat format : kHadamardFormats) {
    for (const int width : kWidths) {
      const Matrix x = random(7, width);
      const Matrix weight = random(65, width);
      const auto packed = pack(weight, format);
      const Tensor in = upload(x);
      const Tensor out = blank(x.rows, weight.rows);
      device().linear(in, *packed, out);
      ASSERT_TRUE(is_within(download(out), expected_matmul(x, weight, format)))
          << name_of(format.encoding) << " " << width;
      ASSERT_TRUE(same_bits(download(in), x)) << "the input was changed";
      ASSERT_TRUE(agrees(linear(x.slice_rows(3, 1), *packed), download(out.slice_rows(3, 1))));
    }
  }
}

// One value alone rotates into a block of equal magnitudes, and the first few give every pattern of signs
// within a group. That is the most that a 16-bit partial sum ever has to hold.
TEST_P(DeviceOps, HadamardMatmulsOfExtremesDoNotSaturate) {
  const Matrix spikes = Matrix::of(8, cpu::kBlockInputs, [](int row, int col) {
    return col != row / 2 ? 0.0F : row % 2 == 0 ? 1.0F : -1.0F;
  });
  const Reference exact = Reference::of(spikes.rows, spikes.rows, [&](int row, int output) {
    return Bounded{dot(spikes, row, spikes, output), 1e-4};
  });
  EXPECT_TRUE(is_within(linear(spikes, *pack(spikes, {WeightEncoding::int8, false, true})), exact));
}

TEST_P(DeviceOps, HadamardEmbedUndoesTheRotation) {
  for (const WeightFormat format : kHadamardFormats) {
    for (const int width : kWidths) {
      const Matrix table = random(3, width);
      const Tensor out = blank(table.rows, width);
      device().embed(*pack(table, format), std::array<TokenId, 3>{0, 1, 2}, 2, out);
      const Reference expected = Reference::of(table.rows, width, [&](int row, int col) {
        return Bounded{2 * table(row, col), 2 * relative_error(format, width) * length(table, row)};
      });
      ASSERT_TRUE(is_within(download(out), expected)) << name_of(format.encoding) << " " << width;
    }
  }
}

TEST_P(DeviceOps, HadamardExpertsMatchFloat64BesidePlainOnes) {
  use_threads(3);
  for (const WeightFormat format : kHadamardFormats) {
    for (const int width : kWidths) {
      const Matrix x = random(2, 81);
      const Matrix gates = random(width, x.cols, 0.1);
      const Matrix downs = random(x.cols, width);
      const WeightFormat unrotated{format.encoding, format.exact};
      const Expert other{pack(gates, unrotated), pack(gates, unrotated), pack(downs, unrotated)};
      const Expert expert{pack(gates, format), pack(random(width, x.cols), format), pack(downs, format)};
      const Tensor out = blank(x.rows, x.cols);
      const Tensor in = upload(x);
      device().experts(std::array{ExpertGroup{&other, in, std::array{1}, blank(1, x.cols)},
                                  ExpertGroup{&expert, in, std::array{0, 1}, out}});

      const Matrix gate = linear(x, *expert.gate);
      const Matrix up = linear(x, *expert.up);
      const Matrix activation = Matrix::of(x.rows, width, [&](int row, int col) {
        return static_cast<float>(gate(row, col) / (1 + std::exp(-double{gate(row, col)})) * up(row, col));
      });
      ASSERT_TRUE(is_within(download(out), expected_matmul(activation, downs, format)))
          << name_of(format.encoding) << " " << width;
    }
  }
}

TEST_P(DeviceOps, HadamardKeepsAnOutlierFromDrowningItsNeighbours) {
  const Matrix x = random(8, 2 * cpu::kBlockInputs);
  Matrix weight = random(64, x.cols);
  for (int output = 0; output < weight.rows; ++output) weight(output, 5) = 200;
  const auto squared_error = [&](bool hadamard) {
    const Matrix result = linear(x, *pack(weight, {WeightEncoding::int8, true, hadamard}));
    double sum = 0;
    for (int row = 0; row < result.rows; ++row) {
      for (int col = 0; col < result.cols; ++col)
        sum += std::pow(result(row, col) - dot(x, row, weight, col), 2);
    }
    return sum;
  };
  EXPECT_LT(squared_error(true), squared_error(false) / 10);
}

}  // namespace
}  // namespace cleave

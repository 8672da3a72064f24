#include <cmath>
#include <string>

#include "device/device_fixture.hpp"
#include "device/weight_formats.hpp"

// Weights that come quantised, and weights that are rounded to MXFP4.
namespace cleave {
namespace {

Matrix identity(int size) {
  return Matrix::of(size, size, [](int row, int col) { return row == col ? 1.0F : 0.0F; });
}

TEST_P(DeviceOps, QuantizedLinearMatchesFloat64) {
  for (const WeightFormat format : kQuantizedFormats) {
    int trial = 0;
    for (const int inputs : {1, 7, 32, 33, 128, 129, kSeveralBlocks}) {
      for (const int outputs : {1, 17, 64, 129}) {
        const int rows = 1 + ++trial % 13;  // every height of tile
        const Matrix x = random(rows, inputs);
        const StoredMatrix weight = random_codes(format.encoding, outputs, inputs, trial);
        const Matrix bias = random(trial % 2, outputs);
        const Matrix result = linear(x, *device().pack(weight, bias.values, format));
        ASSERT_TRUE(is_within(result, reference_matmul(x, values_of(weight), format, bias.values)))
            << fmt::format("{}, {} x {} x {}", describe(format), rows, inputs, outputs);
      }
    }
  }
}

// One thread takes all the parts of an output together, and nine threads take one each.
TEST_P(DeviceOps, LinearWithSplitInputsMatchesFloat64WithTheSameBitsOnAnyThreads) {
  const Matrix bias = random(1, 520);
  for (WeightFormat format : kQuantizedFormats) {
    format.part_inputs = cpu::kBlockInputs;
    const StoredMatrix weight = random_codes(format.encoding, bias.cols, kSeveralBlocks);
    for (const int rows : {1, 9}) {
      const Matrix x = random(rows, kSeveralBlocks);
      use_threads(1);
      const Matrix result = linear(x, *device().pack(weight, bias.values, format));
      ASSERT_TRUE(is_within(result, reference_matmul(x, values_of(weight), format, bias.values)))
          << describe(format);
      use_threads(9);
      ASSERT_TRUE(same_bits(linear(x, *device().pack(weight, bias.values, format)), result))
          << describe(format);
    }
  }
}

TEST_P(DeviceOps, EveryCodeKeepsItsValueInEveryPlace) {
  constexpr int kInputs = 8;
  for (const WeightFormat format : kQuantizedFormats) {
    const auto byte_at = [&](int row, int index) {
      const int byte = (row + 37 * index) % 256;
      return format.encoding == WeightEncoding::float8 && byte % 128 == 127 ? 0 : byte;
    };
    const StoredMatrix stored =
        quantized(format.encoding, 256, kInputs, byte_at, [](int, int) { return 0.25F; });
    const Matrix values = values_of(stored);
    const auto weight = device().pack(stored, {}, format);
    // 127 passes through int8 unchanged.
    const Matrix x =
        Matrix::of(kInputs, kInputs, [](int row, int col) { return row == col ? 127.0F : 0.0F; });
    const Reference expected = Reference::of(
        x.rows, values.rows, [&](int row, int output) { return Bounded{127.0 * values(output, row)}; });
    ASSERT_TRUE(is_within(linear(x, *weight), expected)) << describe(format);
    for (int row = 0; row < x.rows; ++row) {
      ASSERT_TRUE(is_within(linear(x.slice_rows(row, 1), *weight), expected.slice_rows(row, 1)))
          << describe(format);
    }
  }
}

// The largest codes of either sign against inputs of either sign, which is what could overflow a narrow sum.
TEST_P(DeviceOps, QuantizedMatmulsOfExtremesAreExact) {
  for (const auto& [encoding, bytes] :
       {std::pair{WeightEncoding::int8, std::array{0x7F, 0x80}}, {WeightEncoding::mxfp4, {0x77, 0xFF}}}) {
    const StoredMatrix stored = quantized(
        encoding, 2, kSeveralBlocks, [&](int row, int) { return bytes[row]; }, [](int, int) { return 1.0F; });
    const Matrix values = values_of(stored);
    const Matrix x = Matrix::of(2, kSeveralBlocks, [](int row, int) { return row == 0 ? 127.0F : -127.0F; });
    const Reference exact = Reference::of(2, 2, [&](int row, int output) {
      return Bounded{double{x(row, 0)} * values(output, 0) * kSeveralBlocks};
    });
    EXPECT_TRUE(is_within(linear(x, *device().pack(stored, {}, {encoding, false})), exact))
        << name_of(encoding);
  }
}

TEST_P(DeviceOps, QuantizedLinearGivesARowTheSameBitsInAnyBatchOnAnyThreads) {
  const Matrix x = random(101, kSeveralBlocks);
  for (const WeightFormat format : kQuantizedFormats) {
    const StoredMatrix stored = random_codes(format.encoding, 67, x.cols);
    const auto in_batches_of = [&](int batch, int threads) {
      use_threads(threads);
      const auto weight = device().pack(stored, {}, format);
      device().linear(blank(x.rows, 3 * cpu::kBlockInputs), *pack(random(1, 3 * cpu::kBlockInputs), {}),
                      blank(x.rows, 1));  // leaves NaN where the packed activations will be
      const Tensor in = upload(x);
      const Tensor out = blank(x.rows, weight->outputs);
      for (int first = 0; first < x.rows; first += batch) {
        const int count = std::min(batch, x.rows - first);
        device().linear(in.slice_rows(first, count), *weight, out.slice_rows(first, count));
      }
      return download(out);
    };
    const Matrix alone = in_batches_of(1, 1);
    ASSERT_TRUE(is_within(alone, reference_matmul(x, values_of(stored), format))) << describe(format);
    for (const auto& [batch, threads] : {std::pair{3, 5}, {7, 2}, {96, 1}, {101, 3}}) {
      ASSERT_TRUE(agrees(in_batches_of(batch, threads), alone, activation_type_of(format)))
          << describe(format) << ", batches of " << batch;
    }
  }
}

TEST_P(DeviceOps, QuantizedEmbedGivesTheStoredValues) {
  const std::vector<TokenId> tokens = {128, 0, 63, 64, 7, 15, 16};
  for (const WeightFormat format : kQuantizedFormats) {
    const StoredMatrix table = random_codes(format.encoding, 129, kSeveralBlocks);
    const Matrix values = values_of(table);
    const Tensor out = blank(std::ssize(tokens), values.cols);
    device().embed(*device().pack(table, {}, format), tokens, 2, out);
    const Reference expected = Reference::of(
        out.rows, out.cols, [&](int row, int col) { return Bounded{2 * values(tokens[row], col)}; });
    ASSERT_TRUE(is_within(download(out), expected)) << describe(format);
  }
}

TEST_P(DeviceOps, QuantizedExpertsMatchFloat64) {
  use_threads(3);
  for (const WeightFormat format : kQuantizedFormats) {
    const Matrix x = random(7, 65);
    const StoredMatrix down = random_codes(format.encoding, x.cols, kSeveralBlocks);
    const Expert expert{device().pack(random_codes(format.encoding, kSeveralBlocks, x.cols, 1), {}, format),
                        device().pack(random_codes(format.encoding, kSeveralBlocks, x.cols, 2), {}, format),
                        device().pack(down, {}, format)};
    const Tensor out = blank(x.rows, x.cols);
    run_expert({&expert, upload(x), std::array{0, 1, 2, 3, 4, 5, 6}, out});

    const Matrix gate = linear_by_row(x, *expert.gate);
    const Matrix up = linear_by_row(x, *expert.up);
    const Matrix activation = Matrix::of(x.rows, kSeveralBlocks, [&](int row, int col) {
      return static_cast<float>(gate(row, col) / (1 + std::exp(-double{gate(row, col)})) * up(row, col));
    });
    ASSERT_TRUE(is_within(download(out), reference_matmul(activation, values_of(down), format)))
        << describe(format);
  }
}

TEST_P(DeviceOps, ExpertsOfManyRoutesAgreeWithFewAtATimeAndRepeatThemselves) {
  constexpr int kHidden = 137;
  constexpr int kWidth = 133;
  constexpr std::array kRoutes = {131, 1, 18};
  for (const WeightEncoding encoding :
       {WeightEncoding::int8, WeightEncoding::float8, WeightEncoding::mxfp4}) {
    const Tensor x = upload(random(150, kHidden), DType::bfloat16);
    const std::vector<int> order = shuffled(x.rows);
    const auto weight = [&](int outputs, int inputs, int key) {
      return device().pack(random_codes(encoding, outputs, inputs, key), {}, {encoding, false});
    };
    std::vector<Expert> experts;
    for (int key = 0; key < 3 * std::ssize(kRoutes); key += 3)
      experts.push_back(
          {weight(kWidth, kHidden, key), weight(kWidth, kHidden, key + 1), weight(kHidden, kWidth, key + 2)});
    const auto in_batches_of = [&](int batch) {
      const Tensor out = blank(x.rows, kHidden);
      std::vector<ExpertGroup> groups;
      for (int expert = 0, first = 0; first < x.rows; ++expert) {
        for (int end = first + kRoutes[expert], count = 0; first < end; first += count) {
          count = std::min(batch, end - first);
          groups.push_back(
              {&experts[expert], x, std::span(order).subspan(first, count), out.slice_rows(first, count)});
          if (batch < x.rows) device().experts(std::exchange(groups, {}));
        }
      }
      device().experts(groups);
      return download(out);
    };
    const Matrix together = in_batches_of(x.rows);
    ASSERT_TRUE(agrees(together, in_batches_of(4), DType::bfloat16)) << name_of(encoding);
    ASSERT_TRUE(same_bits(in_batches_of(x.rows), together)) << name_of(encoding);
  }
}

TEST_P(DeviceOps, QuantizedExpertsReadInt8Rows) {
  // Whole numbers that reach 127 in every block are the same row however it is scaled.
  const Matrix x = Matrix::of(5, kSeveralBlocks, [](int row, int col) {
    return col % 32 == 0 ? 127.0F : static_cast<float>(static_cast<int>(random_bits(row, col) % 255) - 127);
  });
  for (const WeightFormat format : kQuantizedFormats) {
    std::vector<std::byte> bytes(x.rows * row_bytes(DType::int8, x.cols));
    const Tensor rows = Tensor::contiguous(bytes.data(), DType::int8, x.rows, x.cols);
    for (int row = 0; row < x.rows; ++row) {
      for (int col = 0; col < x.cols; ++col) rows.row(row)[col] = std::byte(static_cast<int>(x(row, col)));
      *reinterpret_cast<float*>(rows.row(row) + scale_offset(x.cols)) = 1;
    }
    const Expert expert{device().pack(random_codes(format.encoding, 40, x.cols, 1), {}, format),
                        device().pack(random_codes(format.encoding, 40, x.cols, 2), {}, format),
                        device().pack(random_codes(format.encoding, x.cols, 40, 3), {}, format)};
    const auto run = [&](Tensor in) {
      const Tensor out = blank(x.rows, x.cols);
      run_expert({&expert, in, std::array{0, 1, 2, 3, 4}, out});
      return download(out);
    };
    ASSERT_TRUE(same_bits(run(upload_bytes(bytes, DType::int8, x.rows, x.cols)), run(upload(x))))
        << describe(format);
  }
}

/// The least squared error of any scale, with each value rounded to its nearest code.
double least_mxfp4_error(std::span<const float> block) {
  double least = INFINITY;
  for (int exponent = -30; exponent < 10; ++exponent) {
    double sum = 0;
    for (const float value : block) {
      double nearest = INFINITY;
      for (int code = 0; code < 16; ++code) {
        nearest = std::min(nearest, std::abs(value - std::ldexp(double{from_e2m1(code)}, exponent)));
      }
      sum += nearest * nearest;
    }
    least = std::min(least, sum);
  }
  return least;
}

TEST_P(DeviceOps, RoundingToMxfp4HasTheLeastError) {
  constexpr int kBlock = scale_block(WeightEncoding::mxfp4);
  Matrix weight = random(70, 2 * kBlock + 9, 0.02);
  std::ranges::fill(weight.row(3), 0);
  for (int output = 10; output < 30; ++output) weight(output, output) *= static_cast<float>(output);
  const Matrix rounded = linear(identity(weight.cols), *pack(weight, {WeightEncoding::mxfp4, true}));
  for (int output = 0; output < weight.rows; ++output) {
    for (int first = 0; first < weight.cols; first += kBlock) {
      const int count = std::min(kBlock, weight.cols - first);
      double error = 0;
      for (int col = first; col < first + count; ++col)
        error += std::pow(rounded(col, output) - weight(output, col), 2);
      const double least = least_mxfp4_error(weight.row(output).subspan(first, count));
      ASSERT_NEAR(error, least, 1e-5 * least) << output << ", " << first;
    }
  }
}

}  // namespace
}  // namespace cleave

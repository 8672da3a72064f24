#include <algorithm>
#include <cmath>
#include <string>

#include "base/shard.hpp"
#include "device/device_fixture.hpp"
#include "device/weight_formats.hpp"

namespace cleave {
namespace {

constexpr std::array<WeightFormat, 8> kFormats = {{
    {WeightEncoding::float32, true},
    {WeightEncoding::bfloat16, true},
    {WeightEncoding::float16, true},
    {WeightEncoding::int8, true},
    {WeightEncoding::float32, false},
    {WeightEncoding::bfloat16, false},
    {WeightEncoding::float16, false},
    {WeightEncoding::int8, false},
}};

TEST_P(DeviceOps, LinearMatchesFloat64) {
  for (const WeightFormat format : kFormats) {
    int trial = 0;
    for (const int inputs : {1, 2, 7, 63, 64, 65, 129, 200, kSeveralBlocks}) {
      for (const int outputs : kSizes) {
        const int rows = 1 + ++trial % 13;  // every height of tile
        const Matrix x = random(rows, inputs);
        const Matrix weight = rounded(random(outputs, inputs), dtype_of(format.encoding));
        const Matrix bias = random(trial % 2, outputs);
        const Matrix result = linear(x, *pack(weight, format, bias.values));
        ASSERT_TRUE(is_within(result, reference_matmul(x, weight, format, bias.values)))
            << fmt::format("{}, {} x {} x {}", describe(format), rows, inputs, outputs);
      }
    }
  }
}

TEST_P(DeviceOps, LinearMatchesFloat64AcrossTasks) {
  use_threads(3);
  for (const WeightFormat format : kFormats) {
    for (const auto& [rows, outputs] : {std::pair{200, 129}, {2, 4500}}) {
      const Matrix x = random(rows, 21);
      const Matrix weight = rounded(random(outputs, x.cols), dtype_of(format.encoding));
      const Matrix bias = random(1, outputs);
      const Matrix result = linear(x, *pack(weight, format, bias.values));
      ASSERT_TRUE(is_within(result, reference_matmul(x, weight, format, bias.values))) << describe(format);
    }
  }
}

TEST_P(DeviceOps, LinearGivesARowTheSameBitsInAnyBatchOnAnyThreads) {
  const Matrix x = random(101, kSeveralBlocks);
  const Matrix weight = random(67, x.cols);
  for (const WeightFormat format : kFormats) {
    const auto in_batches_of = [&](int batch, int threads) {
      use_threads(threads);
      const auto packed = pack(weight, format);
      const Tensor in = upload(x);
      const Tensor out = blank(x.rows, weight.rows);
      for (int first = 0; first < x.rows; first += batch) {
        const int count = std::min(batch, x.rows - first);
        device().linear(in.slice_rows(first, count), *packed, out.slice_rows(first, count));
      }
      return download(out);
    };
    const Matrix alone = in_batches_of(1, 1);
    for (const auto& [batch, threads] : {std::pair{2, 5}, {7, 2}, {33, 1}, {101, 3}}) {
      ASSERT_TRUE(agrees(in_batches_of(batch, threads), alone, activation_type_of(format)))
          << describe(format) << ", batches of " << batch;
    }
  }
}

// Two such products fill an int16, so any wider partial sum in one saturates.
TEST_P(DeviceOps, Int8MatmulsOfExtremesAreExact) {
  // Rows of all 127, all -127, and signs that change every 1, 2 and 4 values.
  const auto extreme = [](int row, int col) {
    return (row == 1 || (row > 1 && (col >> (row - 2)) % 2 == 1)) ? -127 : 127;
  };
  for (const int inputs : {4, 129, 1023}) {  // float32 holds these sums exactly
    const Matrix values = Matrix::of(5, inputs, extreme);
    const Reference exact = Reference::of(values.rows, values.rows, [&](int row, int output) {
      Bounded sum;
      for (int input = 0; input < inputs; ++input) sum.value += extreme(row, input) * extreme(output, input);
      return sum;
    });
    const auto weight = pack(values, {WeightEncoding::int8, false});
    EXPECT_TRUE(is_within(linear(values, *weight), exact)) << inputs;
  }
}

TEST_P(DeviceOps, LinearOfZerosIsTheBias) {
  for (const WeightFormat format : kFormats) {
    Matrix x = random(3, kSeveralBlocks);
    std::ranges::fill(x.row(1), 0);
    std::ranges::fill(x.row(2).first(cpu::kBlockInputs), 0);
    Matrix weight = rounded(random(7, x.cols), dtype_of(format.encoding));
    std::ranges::fill(weight.row(3), 0);
    const Matrix bias = random(1, weight.rows);
    const Matrix result = linear(x, *pack(weight, format, bias.values));
    EXPECT_TRUE(is_within(result, reference_matmul(x, weight, format, bias.values))) << describe(format);
    EXPECT_TRUE(same_bits(result.slice_rows(1, 1), bias)) << describe(format);
    EXPECT_EQ(result(0, 3), bias(0, 3)) << describe(format);
  }
}

TEST_P(DeviceOps, LinearKeepsABadRowFromOtherRowsAndLaterCalls) {
  for (const WeightFormat format : kFormats) {
    Matrix x = random(3, 65);
    const auto weight = pack(random(7, x.cols), format);
    const Matrix clean = linear(x.slice_rows(1, 1), *weight);
    device().linear(blank(8, 200), *pack(random(7, 200), format), blank(8, 7));
    std::ranges::fill(x.row(0), NAN);
    std::ranges::fill(x.row(2), INFINITY);
    const Matrix result = linear(x, *weight);
    EXPECT_TRUE(same_bits(result.slice_rows(1, 1), clean)) << describe(format);
  }
}

TEST_P(DeviceOps, EmbedReadsRowsAsTheyWereRounded) {
  constexpr float kScale = 12;
  const std::vector<TokenId> tokens = {128, 0, 63, 64, 7, 7, 15, 16};
  for (const WeightFormat format : kFormats) {
    for (const int width : kSizes) {
      const Matrix table = random(129, width);
      const Tensor out = blank(std::ssize(tokens), width);
      device().embed(*pack(table, format), tokens, kScale, out);
      const Reference expected = Reference::of(out.rows, width, [&](int row, int col) {
        const double value = table(tokens[row], col);
        const double error =
            rounding_error(dtype_of(format.encoding), value, largest_magnitude(table, tokens[row]));
        return Bounded{kScale * value, kScale * (error + 4 * kRoundoff * std::abs(value))};
      });
      ASSERT_TRUE(is_within(download(out), expected)) << describe(format) << ", width " << width;
    }
  }
}

TEST_P(DeviceOps, ExpertsMatchFloat64) {
  int trial = 0;
  for (const WeightFormat format : kFormats) {
    for (const auto& [hidden, width] :
         {std::pair{1, 1}, {7, 200}, {65, 63}, {129, 64}, {64, kSeveralBlocks}}) {
      const DType type = kFloatingTypes[++trial % kFloatingTypes.size()];
      const Matrix x = rounded(random(7, hidden), type);
      const Matrix down = rounded(random(hidden, width), dtype_of(format.encoding));
      const Matrix biases = random(2, width);
      const Matrix down_bias = random(1, hidden);
      const Expert expert{
          pack(random(width, hidden, 2 / std::sqrt(hidden)), format, biases.slice_rows(0, 1).values),
          pack(random(width, hidden), format, biases.slice_rows(1, 1).values),
          pack(down, format, down_bias.values)};
      const std::vector<int> rows = {6, 0, 3, 3, 1};
      const Tensor out = blank(std::ssize(rows), hidden, type);
      run_expert({&expert, upload(x, type), rows, out});

      // A bound carried through both layers would be too wide to catch much, so linear supplies the first.
      const Matrix gate = linear_by_row(x, *expert.gate);
      const Matrix up = linear_by_row(x, *expert.up);
      const Matrix activation = Matrix::of(out.rows, width, [&](int route, int col) {
        const double value = gate(rows[route], col);
        return static_cast<float>(value / (1 + std::exp(-value)) * up(rows[route], col));
      });
      Reference expected = reference_matmul(activation, down, format, down_bias.values);
      for (auto& [value, error] : expected.values) error += rounding_error(type, std::abs(value) + error);
      ASSERT_TRUE(is_within(download(out), expected))
          << fmt::format("{}, {} x {}, {} rows", describe(format), hidden, width, name_of(type));
    }
  }
}

TEST_P(DeviceOps, AnExpertSplitByItsOutputsAgreesWithTheWhole) {
  constexpr int kHidden = 129;
  const Cut cut = Shard{0, 3, {1, 9, 4}}.cut(kSeveralBlocks);
  const Matrix gate = random(cut.total(), kHidden, 0.2);
  const Matrix up = random(cut.total(), kHidden);
  const Matrix down = random(kHidden, cut.total());
  const std::vector<int> all_rows = {0, 1, 2, 3, 4};
  for (const WeightFormat format : kFormats) {
    const Tensor x = upload(rounded(random(5, kHidden), DType::bfloat16), DType::bfloat16);
    const Expert whole{pack(gate, format), pack(up, format), pack(down, format), 3};
    const Tensor expected = blank(x.rows, kHidden);
    run_expert({&whole, x, all_rows, expected});

    const Tensor activations = blank(x.rows, cut.total());
    for (int shard = 0; shard < cut.shards(); ++shard) {
      const auto [first, count] = cut.of(shard);
      const Expert part{pack(gate.slice_rows(first, count), format),
                        pack(up.slice_rows(first, count), format), nullptr, 3};
      device().gate_and_up(x, part, activations.slice_cols(first, count));
    }
    EXPECT_TRUE(
        agrees(linear(download(activations), *whole.down), download(expected), activation_type_of(format)))
        << describe(format);
  }
}

TEST_P(DeviceOps, ExpertsSaturateWithoutOverflow) {
  const Matrix one(1, 1, 1);
  const Expert expert{pack(one, {}), pack(one, {}), pack(one, {})};
  Matrix x(7, 1);
  x.values = {-1e4F, -100, -88, 0, 88, 100, 1e4F};
  const Tensor out = blank(x.rows, 1);
  run_expert({&expert, upload(x), std::array{0, 1, 2, 3, 4, 5, 6}, out});
  EXPECT_TRUE(is_within(download(out), Reference::of(x.rows, 1, [&](int row, int) {
                          const double value = std::pow(std::max(x(row, 0), 0.0F), 2);
                          return Bounded{value, 1e-20 + 4 * kRoundoff * value};
                        })));
}

TEST_P(DeviceOps, ExpertsLimitTheGateFromAboveAndUpFromBothSides) {
  const auto select_input = [&](int input) {
    return pack(Matrix::of(1, 2, [&](int, int col) { return col == input; }), {});
  };
  const Expert expert{select_input(0), select_input(1), pack(Matrix(2, 1, 1), {}), 3};
  Matrix x(5, 2);
  x.values = {1, 2, 5, 2, -5, 2, 1, 5, 1, -5};
  const Tensor out = blank(x.rows, 2);
  run_expert({&expert, upload(x), std::array{0, 1, 2, 3, 4}, out});
  EXPECT_TRUE(is_within(download(out), Reference::of(x.rows, 2, [&](int row, int) {
                          const double gate = std::min(x(row, 0), 3.0F);
                          const double value =
                              gate / (1 + std::exp(-gate)) * std::clamp(x(row, 1), -3.0F, 3.0F);
                          return Bounded{value, 8 * kRoundoff * std::abs(value)};
                        })));
}

TEST_P(DeviceOps, LinearByGroupGivesEachGroupTheBitsOfItsOwnMatmul) {
  constexpr int kInputs = 70;
  constexpr int kOutputs = 65;
  use_threads(3);
  std::vector<std::unique_ptr<const Weight>> weights;
  for (const int format : {0, 5, 5, 7}) weights.push_back(pack(random(kOutputs, kInputs), kFormats[format]));
  const int groups = static_cast<int>(weights.size());
  for (const auto& [rows, spare] : {std::pair{0, 0}, {1, 0}, {7, 3}, {100, 0}}) {
    const Tensor x = upload(random(rows, groups * (kInputs + spare)));
    const Tensor together = blank(rows, groups * (kOutputs + spare));
    const Tensor alone = blank(rows, together.cols);
    device().linear_by_group(x, weights, together);
    for (int group = 0; group < groups; ++group) {
      device().linear(x.slice_cols(group * (kInputs + spare), kInputs), *weights[group],
                      alone.slice_cols(group * (kOutputs + spare), kOutputs));
    }
    ASSERT_TRUE(agrees(download(together), download(alone))) << rows << " rows";
  }
}

TEST_P(DeviceOps, LinearByGroupMatchesFloat64ForRowsWithoutGaps) {
  constexpr int kGroups = 3;
  constexpr int kOutputs = 33;
  for (const WeightFormat format : kFormats) {
    for (const auto& [rows, inputs, spare] : {std::tuple{1, 64, 0}, {3, 37, 5}, {40, 64, 8}}) {
      const Matrix x = random(rows, kGroups * (inputs + spare));
      const Matrix all = rounded(random(kGroups * kOutputs, inputs), dtype_of(format.encoding));
      std::vector<std::unique_ptr<const Weight>> weights(kGroups);
      for (int group = 0; group < kGroups; ++group)
        weights[group] = pack(all.slice_rows(group * kOutputs, kOutputs), format);
      const Tensor out = blank(rows, kGroups * kOutputs);
      device().linear_by_group(
          upload_bytes(std::as_bytes(std::span(x.values)), DType::float32, x.rows, x.cols), weights, out);
      for (int group = 0; group < kGroups; ++group) {
        const Matrix run = Matrix::of(
            rows, inputs, [&](int row, int col) { return x(row, group * (inputs + spare) + col); });
        ASSERT_TRUE(is_within(download(out.slice_cols(group * kOutputs, kOutputs)),
                              reference_matmul(run, all.slice_rows(group * kOutputs, kOutputs), format)))
            << describe(format) << ", " << rows << " rows";
      }
    }
  }
}

TEST_P(DeviceOps, ExpertsOfSeveralFormatsGiveTheBitsOfEachRouteAlone) {
  struct Kind {
    int format;  // an index into kFormats
    int width;
    int routes;
  };
  constexpr std::array<Kind, 9> kKinds = {{{7, 65, 3},
                                           {7, kSeveralBlocks, 1},
                                           {7, 7, 100},
                                           {5, 129, 7},
                                           {5, 64, 0},
                                           {0, 63, 2},
                                           {6, 1, 13},
                                           {3, 200, 5},
                                           {7, 64, 6}}};
  constexpr std::array kSecondRoutes = {2, 0};
  for (const int threads : {1, 2, 5}) {
    use_threads(threads);
    const Tensor x = upload(random(100, 71), DType::bfloat16);
    const Tensor second_sender = upload(random(3, x.cols));
    const std::vector<int> order = shuffled(x.rows);
    std::vector<Expert> experts;
    experts.reserve(kKinds.size());
    std::vector<ExpertGroup> groups;
    for (const auto& [format, width, routes] : kKinds) {
      experts.push_back({pack(random(width, x.cols), kFormats[format]),
                         pack(random(width, x.cols), kFormats[format]),
                         pack(random(x.cols, width), kFormats[format])});
      groups.push_back({&experts.back(), x, std::span(order).last(routes), blank(routes, x.cols)});
      const DType reply = width == 64 ? DType::bfloat16 : DType::float32;
      groups.push_back({&experts.back(), second_sender, kSecondRoutes, blank(2, x.cols, reply)});
    }
    device().experts(groups);

    for (const auto& [expert, rows, row_of_route, together] : groups) {
      const Tensor alone = blank(together.rows, x.cols, together.dtype);
      for (int route = 0; route < alone.rows; ++route) {
        run_expert(
            {expert, rows.slice_rows(row_of_route[route], 1), std::array{0}, alone.slice_rows(route, 1)});
      }
      const Matrix result = download(together);
      ASSERT_TRUE(std::ranges::all_of(result.values, [](float value) { return std::isfinite(value); }));
      ASSERT_TRUE(agrees(result, download(alone), DType::bfloat16))
          << threads << " threads, expert " << expert - experts.data();
    }
  }
}

TEST_P(DeviceOps, MatmulsOfNoRowsWriteNothing) {
  for (const WeightFormat format : kFormats) {
    const Expert expert{pack(random(7, 7), format), pack(random(7, 7), format), pack(random(7, 7), format)};
    const Tensor x = upload(random(1, 7));
    const Tensor out = blank(1, 7);
    const Tensor none = out.slice_rows(0, 0);
    device().linear(x.slice_rows(0, 0), *expert.up, none);
    device().embed(*expert.up, {}, 1, none);
    device().experts({});
    run_expert({&expert, x.slice_rows(0, 0), {}, none});
    EXPECT_TRUE(same_bits(download(out), Matrix(1, 7, NAN)));
  }
}

}  // namespace
}  // namespace cleave

#include <algorithm>
#include <cmath>
#include <numeric>

#include "device/device_fixture.hpp"

namespace cleave {
namespace {

constexpr int kRecurredTokens = 29;

double sigmoid_in_float64(double x) { return 1 / (1 + std::exp(-x)); }

/// Two sequences of kRecurredTokens, one after the other, from token `first` of each on. Their slots are 2
/// and 0.
std::array<SequenceSpan, 2> two_spans(int first, int tokens) {
  return {{{0, tokens, first, {}, 2}, {tokens, tokens, first, {}, 0}}};
}

Matrix rows_of_two_spans(const Matrix& all, int first, int tokens) {
  return Matrix::of(2 * tokens, all.cols, [&](int row, int col) {
    return all(row / tokens * kRecurredTokens + first + row % tokens, col);
  });
}

/// Runs both sequences `chunk` tokens at a time. `run(first, tokens)` returns its rows.
template <typename Run>
Matrix in_chunks(int cols, int chunk, const Run& run) {
  Matrix all(2 * kRecurredTokens, cols);
  for (int first = 0; first < kRecurredTokens; first += chunk) {
    const int tokens = std::min(chunk, kRecurredTokens - first);
    Matrix part = run(first, tokens);
    for (int row = 0; row < part.rows; ++row)
      std::ranges::copy(part.row(row),
                        all.row(row / tokens * kRecurredTokens + first + row % tokens).begin());
  }
  return all;
}

TEST_P(DeviceOps, GatesMatchFloat64) {
  for (const int width : {1, 7, 64, 65, 1100}) {
    for (int form = 0; form < 8; ++form) {
      const Matrix x = random(3, width);
      const Matrix gates = random(3, (form & 1) != 0 ? 1 : width, 4);
      const Matrix before = random(3, width);
      const bool is_silu = (form & 2) != 0;
      const GateArgs args{
          upload(x), upload(gates),  upload(before), is_silu ? GateActivation::silu : GateActivation::sigmoid,
          1.5,       (form & 4) != 0};
      device().gate(args);
      const Reference expected = Reference::of(3, width, [&](int row, int col) {
        const double logit = gates(row, col % gates.cols);
        const double term = 1.5 * x(row, col) * sigmoid_in_float64(logit) * (is_silu ? logit : 1);
        const double start = args.accumulates ? before(row, col) : 0;
        return Bounded{start + term, kRoundoff * (std::abs(start) + 12 * std::abs(term))};
      });
      ASSERT_TRUE(is_within(download(args.out), expected)) << width << " columns in form " << form;
    }
  }
}

TEST_P(DeviceOps, AGateDoesNotHideAnOverflow) {
  const Matrix gates =
      Matrix::of(1, 3, [](int, int col) { return std::array{INFINITY, -INFINITY, NAN}[col]; });
  const Tensor x = upload(Matrix(1, 3, 1));
  device().gate({x, upload(gates), x});
  EXPECT_TRUE(same_bits(download(x), Matrix(1, 3, NAN)));
}

TEST_P(DeviceOps, SignedRootsOfDotsMatchFloat64) {
  for (const int width : kSizes) {
    Matrix a = random(5, width);
    const Matrix b = random(5, width);
    for (float& value : a.row(0)) value = 0;
    for (float& value : a.row(1)) value *= 1e-12F;
    const Tensor out = blank(5, 1);
    device().signed_root_dots(upload(a), upload(b), out);
    const Reference expected = Reference::of(5, 1, [&](int row, int) {
      const double dot = std::inner_product(a.row(row).begin(), a.row(row).end(), &b(row, 0), 0.0);
      return Bounded{row == 0 ? 0 : std::copysign(std::sqrt(std::max(std::abs(dot), 1e-6)), dot),
                     row < 2 ? 1e-9 : 1e-4};
    });
    ASSERT_TRUE(is_within(download(out), expected)) << width;
  }
}

TEST_P(DeviceOps, AShortConvolutionMatchesFloat64WithTheSameBitsInAnyChunks) {
  for (const std::array shape : {std::array{65, 4, 1}, {7, 4, 3}, {2100, 2, 1}, {1, 1, 1}}) {
    const int channels = shape[0];
    const int dilation = shape[2];
    const Matrix x = random(2 * kRecurredTokens, channels);
    const Matrix taps = random(shape[1], channels);
    const auto run = [&](int chunk) {
      const int ring_rows = std::max((taps.rows - 1) * dilation, 1);
      const CacheTensor ring{blank(3 * ring_rows, channels), ring_rows};
      return in_chunks(channels, chunk, [&](int first, int tokens) {
        const std::array spans = two_spans(first, tokens);
        const RecentRows inputs{ring, upload(rows_of_two_spans(x, first, tokens))};
        const Tensor out = blank(2 * tokens, channels);
        device().short_convolution({inputs, upload(taps), dilation, spans, out});
        device().store_recent(inputs, spans);
        return download(out);
      });
    };
    const Reference expected = Reference::of(x.rows, channels, [&](int row, int col) {
      double sum = 0;
      for (int back = 0; back < taps.rows && back * dilation <= row % kRecurredTokens; ++back)
        sum += double{taps(taps.rows - 1 - back, col)} * x(row - back * dilation, col);
      return Bounded{sum * sigmoid_in_float64(sum), 1e-5};
    });
    const Matrix whole = run(kRecurredTokens);
    ASSERT_TRUE(is_within(whole, expected)) << channels;
    ASSERT_TRUE(same_bits(run(2), whole)) << channels;
  }
}

struct DeltaLayer {
  int heads, key_heads, key_dim, value_dim;
  bool gates_each_row;
  float lower_bound;
};

struct DeltaInputs {
  Matrix queries, keys, values, betas, forget_logits, rate_and_bias;
};

Reference delta_rule_in_float64(const DeltaLayer& layer, const DeltaInputs& in) {
  Reference out(in.values.rows, in.values.cols);
  const auto unit = [&](const Matrix& x, int row, int head) {
    const float* first = &x(row, head / (layer.heads / layer.key_heads) * layer.key_dim);
    std::vector<double> vector(first, first + layer.key_dim);
    const double length = std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 1e-6));
    for (double& value : vector) value /= length;
    return vector;
  };
  const auto kept = [&](int row, int col) {
    const double rate = in.rate_and_bias(0, col);
    const double x = double{in.forget_logits(row, col)} + in.rate_and_bias(1, col);
    return std::exp(layer.lower_bound < 0 ? layer.lower_bound * sigmoid_in_float64(rate * x)
                                          : -rate * std::log1p(std::exp(x)));
  };
  for (int col = 0; col < out.cols; ++col) {
    const int head = col / layer.value_dim;
    std::vector<double> state;
    for (int row = 0; row < out.rows; ++row) {
      if (row % kRecurredTokens == 0) state.assign(layer.key_dim, 0);
      const std::vector<double> query = unit(in.queries, row, head);
      const std::vector<double> key = unit(in.keys, row, head);
      for (int i = 0; i < layer.key_dim; ++i)
        state[i] *= kept(row, layer.gates_each_row ? head * layer.key_dim + i : head);
      const double delta =
          (in.values(row, col) - std::inner_product(key.begin(), key.end(), state.begin(), 0.0)) *
          sigmoid_in_float64(in.betas(row, head));
      for (int i = 0; i < layer.key_dim; ++i) state[i] += key[i] * delta;
      out(row, col) = {
          std::inner_product(query.begin(), query.end(), state.begin(), 0.0) / std::sqrt(layer.key_dim),
          3e-6};
    }
  }
  return out;
}

class DeltaRuleOp : public DeviceOps {
 protected:
  DeltaInputs random_inputs(const DeltaLayer& layer) {
    const auto rows = [&](int cols, double deviation = 1) {
      return random(2 * kRecurredTokens, cols, deviation);
    };
    const int gates = layer.heads * (layer.gates_each_row ? layer.key_dim : 1);
    DeltaInputs in{rows(layer.key_heads * layer.key_dim),
                   rows(layer.key_heads * layer.key_dim),
                   rows(layer.heads * layer.value_dim),
                   rows(layer.heads, 2),
                   rows(gates, 2),
                   random(2, gates)};
    for (float& rate : in.rate_and_bias.row(0)) rate = std::exp(rate);
    for (float& bias : in.rate_and_bias.row(1)) bias -= 3;
    in.forget_logits(5, 0) = 1000;  // which forgets all
    return in;
  }

  /// On a state that starts full of NaN.
  Matrix run(const DeltaLayer& layer, const DeltaInputs& in, int chunk) {
    const CacheTensor state{blank(3 * layer.heads, layer.key_dim * layer.value_dim), layer.heads};
    return in_chunks(in.values.cols, chunk, [&](int first, int tokens) {
      const auto own = [&](const Matrix& all) { return upload(rows_of_two_spans(all, first, tokens)); };
      const std::array spans = two_spans(first, tokens);
      const Tensor out = blank(2 * tokens, in.values.cols);
      device().delta_rule({own(in.queries),
                           own(in.keys),
                           own(in.values),
                           own(in.betas),
                           {own(in.forget_logits), upload(in.rate_and_bias), layer.lower_bound},
                           spans,
                           state,
                           out});
      return download(out);
    });
  }
};

INSTANTIATE_TEST_SUITE_P(, DeltaRuleOp, testing::ValuesIn(devices_to_test()),
                         testing::PrintToStringParamName());

TEST_P(DeltaRuleOp, MatchesFloat64WithTheSameBitsInAnyChunksAndOnAnyThreads) {
  for (const DeltaLayer& layer : {DeltaLayer{6, 2, 7, 9, false, 0},
                                  {1, 1, 128, 128, false, 0},
                                  {2, 2, 65, 83, true, -5},
                                  {3, 3, 5, 1, true, 0}}) {
    SCOPED_TRACE(layer.key_dim);
    use_threads(1);
    const DeltaInputs in = random_inputs(layer);
    const Matrix whole = run(layer, in, kRecurredTokens);
    ASSERT_TRUE(is_within(whole, delta_rule_in_float64(layer, in)));
    use_threads(9);  // so many split the columns
    ASSERT_TRUE(same_bits(run(layer, in, layer.key_dim < 10 ? 1 : 13), whole));
  }
}

TEST_P(DeltaRuleOp, CarriesAnOverflowOfAGateToItsHeadsLaterTokensAlone) {
  constexpr int kBadToken = 20;
  for (const DeltaLayer& layer : {DeltaLayer{2, 1, 3, 4, false, 0}, {2, 2, 3, 4, true, -5}}) {
    const DeltaInputs in = random_inputs(layer);
    Matrix expected = run(layer, in, kRecurredTokens);
    for (int row = kBadToken; row < kRecurredTokens; ++row)
      std::ranges::fill(expected.row(row).first(4), NAN);
    for (Matrix DeltaInputs::* const gate : {&DeltaInputs::betas, &DeltaInputs::forget_logits}) {
      for (const float bad : {INFINITY, -INFINITY}) {
        DeltaInputs spoiled = in;
        (spoiled.*gate)(kBadToken, 0) = bad;
        ASSERT_TRUE(same_bits(run(layer, spoiled, kRecurredTokens), expected)) << bad;
      }
    }
  }
}

}  // namespace
}  // namespace cleave

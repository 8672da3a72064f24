#include <algorithm>
#include <cmath>
#include <string>

#include "base/arithmetic.hpp"
#include "device/device_fixture.hpp"

namespace cleave {
namespace {

struct Layer {
  KvShape kv;
  int group = 1;  // query heads for each KV head
  int window = 0;

  int kv_cols() const { return kv.heads * kv.head_dim; }
  int query_cols() const { return group * kv_cols(); }
  float scale() const { return 1.3F / std::sqrt(static_cast<float>(kv.head_dim)); }
  std::string describe() const {
    return fmt::format("{}, {} x {} heads of {}, window {}", name_of(kv.dtype), kv.heads, group, kv.head_dim,
                       window);
  }

  // A token is one row: its queries, then its keys, then its values.
  int cols() const { return query_cols() + 2 * kv_cols(); }
  Tensor queries(Tensor tokens) const { return tokens.slice_cols(0, query_cols()); }
  Tensor keys(Tensor tokens) const { return tokens.slice_cols(query_cols(), kv_cols()); }
  Tensor values(Tensor tokens) const { return tokens.slice_cols(query_cols() + kv_cols(), kv_cols()); }
};

/// One head of one token, for tokens that the cache's type holds exactly.
void attend_in_float64(const Layer& layer, const Matrix& tokens, int token, int head,
                       std::span<Bounded> out) {
  const int dims = layer.kv.head_dim;
  const int key_col = layer.query_cols() + head / layer.group * dims;
  const int first = layer.window > 0 ? std::max(token + 1 - layer.window, 0) : 0;
  std::vector<double> weights;
  double score_error = 0;
  for (int key = first; key <= token; ++key) {
    double score = 0;
    double magnitude = 0;
    for (int dim = 0; dim < dims; ++dim) {
      const double term =
          double{tokens(token, head * dims + dim)} * tokens(key, key_col + dim) * layer.scale();
      score += term;
      magnitude += std::abs(term);
    }
    weights.push_back(score);
    score_error = std::max(score_error, (dims + 4) * kRoundoff * magnitude);
  }
  const double peak = std::ranges::max(weights);
  double total = 0;
  for (double& weight : weights) total += weight = std::exp(weight - peak);

  const double sum_error = 2 * score_error + 2 * (static_cast<double>(weights.size()) + 8) * kRoundoff;
  for (int key = first; key <= token; ++key) {
    const double weight = weights[key - first];
    const double error = weight * sum_error + rounding_error(layer.kv.dtype, weight) + 1e-30;
    for (int dim = 0; dim < dims; ++dim) {
      const double value = tokens(key, key_col + layer.kv_cols() + dim) / total;
      out[dim].value += weight * value;
      out[dim].error += error * std::abs(value);
    }
  }
}

Reference attention_in_float64(const Layer& layer, const Matrix& tokens) {
  const int dims = layer.kv.head_dim;
  Reference result(tokens.rows, layer.query_cols());
  for (int token = 0; token < tokens.rows; ++token) {
    for (int col = 0; col < result.cols; col += dims) {
      attend_in_float64(layer, tokens, token, col / dims, result.row(token).subspan(col, dims));
    }
  }
  return result;
}

/// A cache whose pages all had an earlier owner, who left them full of NaN.
class UsedCache {
 public:
  static constexpr int kPages = 12;

  UsedCache(Device& device, const Layer& layer, int pages = kPages)
      : device_(device), layer_(layer), pages_(device.allocate(pages * device.page_bytes(layer.kv))) {
    const Buffer buffer = device.allocate(layer.kv_cols() * size_of(DType::float32));
    Tensor nans = Tensor::contiguous(buffer.get(), DType::float32, 1, layer.kv_cols());
    device.upload(std::vector<float>(nans.cols, NAN), nans);
    nans.rows = kPageTokens;
    nans.stride_bytes = 0;
    for (int page = 0; page < pages; ++page) {
      const SequenceSpan owner{0, kPageTokens, 0, {&page, 1}};
      device.store_kv(nans, nans, {pages_.get(), layer.kv, {&owner, 1}});
    }
  }

  void store(Tensor tokens, std::span<const SequenceSpan> sequences) {
    device_.store_kv(layer_.keys(tokens), layer_.values(tokens), {pages_.get(), layer_.kv, sequences});
  }

  void step(Tensor tokens, std::span<const SequenceSpan> sequences, Tensor out) {
    store(tokens, sequences);
    device_.attention(
        {layer_.queries(tokens), {pages_.get(), layer_.kv, sequences}, layer_.scale(), layer_.window, out});
  }

  /// One whole sequence, `chunk` tokens at a time.
  void run(Tensor tokens, std::span<const int> pages, int chunk, Tensor out) {
    for (int first = 0; first < tokens.rows; first += chunk) {
      const int count = std::min(chunk, tokens.rows - first);
      const SequenceSpan span{0, count, first, pages.first(ceil_div(first + count, kPageTokens))};
      step(tokens.slice_rows(first, count), {&span, 1}, out.slice_rows(first, count));
    }
  }

 private:
  Device& device_;
  Layer layer_;
  Buffer pages_;
};

TEST_P(DeviceOps, AttentionMatchesFloat64) {
  struct Case {
    int tokens, heads, group, head_dim, window;
  };
  constexpr std::array<Case, 11> kCases = {{
      {1, 2, 2, 64, 0},
      {7, 1, 100, 7, 0},
      {63, 3, 1, 1, 0},
      {64, 1, 2, 129, 0},
      {65, 2, 3, 63, 0},
      {200, 2, 2, 24, 0},
      {129, 1, 1, 200, 1},
      {129, 1, 7, 2, 63},
      {129, 2, 1, 65, 64},
      {200, 1, 2, 16, 65},
      {200, 1, 1, 7, 129},
  }};
  for (const DType type : kFloatingTypes) {
    for (const auto& [count, heads, group, head_dim, window] : kCases) {
      const Layer layer{{heads, head_dim, type}, group, window};
      const Matrix tokens = rounded(random(count, layer.cols()), type);
      const Tensor out = blank(count, layer.query_cols());
      UsedCache(device(), layer).run(upload(tokens), shuffled(UsedCache::kPages), count, out);
      ASSERT_TRUE(is_within(download(out), attention_in_float64(layer, tokens))) << layer.describe();
    }
  }
}

TEST_P(DeviceOps, AttentionCarriesAnOverflowToExactlyTheTokensThatSeeIt) {
  constexpr int kBadToken = 65;  // the second of a pair, and in a tile with tokens of the page before
  constexpr int kWindow = 30;
  for (const auto& [type, bad] : {std::pair{DType::float32, -INFINITY},
                                  {DType::bfloat16, NAN},
                                  {DType::bfloat16, 3.4e38F},
                                  {DType::float16, -65520.0F}}) {
    const Layer layer{{1, 9, type}, 1, kWindow};
    const auto attend = [&](const Matrix& matrix) {
      const Tensor tokens = upload(matrix);
      const Tensor out = blank(matrix.rows, layer.query_cols());
      device().move_overflow_to_keys(layer.keys(tokens), layer.values(tokens), layer.kv.dtype);
      UsedCache(device(), layer).run(tokens, shuffled(UsedCache::kPages), matrix.rows, out);
      return download(out);
    };
    const Matrix clean = random(130, layer.cols());
    Matrix expected = attend(clean);
    for (int token = kBadToken; token < kBadToken + kWindow; ++token)
      std::ranges::fill(expected.row(token), NAN);
    for (const int col : {layer.query_cols(), layer.cols() - 1}) {  // of the key, and of the value
      Matrix tokens = clean;
      tokens(kBadToken, col) = bad;
      ASSERT_TRUE(same_bits(attend(tokens), expected)) << layer.describe() << ", " << bad << " in " << col;
    }
  }
}

TEST_P(DeviceOps, AttentionOfOneTokenMatchesFloat64AfterManyPages) {
  for (const DType type : kFloatingTypes) {
    for (const Layer& layer : {Layer{{2, 128, type}, 4, 0}, {{1, 9, type}, 17, 300}}) {
      const Matrix tokens = rounded(random(UsedCache::kPages * kPageTokens - 5, layer.cols()), type);
      const int last = tokens.rows - 1;
      const std::vector<int> pages = shuffled(UsedCache::kPages);
      const Tensor in = upload(tokens);
      const Tensor out = blank(1, layer.query_cols());
      UsedCache cache(device(), layer);
      cache.store(in, std::array{SequenceSpan{0, last, 0, pages}});
      cache.step(in.slice_rows(last, 1), std::array{SequenceSpan{0, 1, last, pages}}, out);
      Reference expected(1, out.cols);
      for (int col = 0, dims = layer.kv.head_dim; col < out.cols; col += dims)
        attend_in_float64(layer, tokens, last, col / dims, expected.row(0).subspan(col, dims));
      ASSERT_TRUE(is_within(download(out), expected)) << layer.describe();
    }
  }
}

TEST_P(DeviceOps, AttentionMatchesFloat64ForZeroAndHugeScores) {
  for (const DType type : kFloatingTypes) {
    for (const float level : {0.0F, -20.0F, 20.0F}) {  // scores near 0, -1400 and 1400
      const Layer layer{{1, 7, type}};
      Matrix tokens = random(130, layer.cols());
      for (int token = 0; token < tokens.rows; ++token) {
        std::ranges::fill(tokens.row(token).first(7), level);
        for (float& key : tokens.row(token).subspan(7, 7)) key += 20;
      }
      tokens = rounded(tokens, type);
      const Tensor out = blank(tokens.rows, layer.query_cols());
      UsedCache(device(), layer).run(upload(tokens), shuffled(UsedCache::kPages), tokens.rows, out);
      ASSERT_TRUE(is_within(download(out), attention_in_float64(layer, tokens)))
          << layer.describe() << ", " << level;
    }
  }
}

TEST_P(DeviceOps, AttentionReadsKeysAndValuesAsTheCacheRoundsThem) {
  for (const DType type : kFloatingTypes) {
    const Layer layer{{2, 33, type}};
    const Matrix tokens = random(20, layer.cols());
    const Matrix rounded_kv = Matrix::of(tokens.rows, tokens.cols, [&](int row, int col) {
      return col < layer.query_cols() ? tokens(row, col) : round_to(type, tokens(row, col));
    });
    const auto run = [&](const Matrix& input) {
      const Tensor out = blank(input.rows, layer.query_cols());
      UsedCache(device(), layer).run(upload(input), std::array{0}, input.rows, out);
      return download(out);
    };
    EXPECT_TRUE(same_bits(run(tokens), run(rounded_kv))) << layer.describe();
  }
}

TEST_P(DeviceOps, AttentionGivesTheSameBitsForAnyChunksPagesAndThreads) {
  for (const DType type : kFloatingTypes) {
    for (const Layer& layer : {Layer{{2, 17, type}, 2, 0}, {{1, 66, type}, 1, 70}, {{1, 8, type}, 5, 3}}) {
      const Matrix tokens = rounded(random(141, layer.cols()), type);
      const auto run = [&](int chunk, int threads) {
        use_threads(threads);
        const Tensor out = blank(tokens.rows, layer.query_cols());
        UsedCache(device(), layer).run(upload(tokens), shuffled(UsedCache::kPages), chunk, out);
        return download(out);
      };
      const Matrix decoded = run(1, 1);
      ASSERT_TRUE(is_within(decoded, attention_in_float64(layer, tokens))) << layer.describe();
      for (const auto& [chunk, threads] : {std::pair{1, 3}, {7, 2}, {64, 1}, {65, 5}, {141, 3}}) {
        ASSERT_TRUE(agrees(run(chunk, threads), decoded, type))
            << layer.describe() << ", chunks of " << chunk;
      }
    }
  }
}

// The last tokens lie on both sides of the end of a split, and so do the starts of their windows.
TEST_P(DeviceOps, AttentionGivesTheSameBitsHoweverThreadsShareALongContext) {
  constexpr int kPages = 73;
  constexpr int kFirst = 72 * kPageTokens - 3;
  constexpr int kCount = 6;
  for (const Layer& layer : {Layer{{1, 6, DType::bfloat16}, 2, 0}, {{1, 5, DType::float32}, 1, 3072}}) {
    const Matrix tokens = rounded(random(kFirst + kCount, layer.cols(), 1.5), layer.kv.dtype);
    const std::vector<int> pages = shuffled(kPages);
    const auto run = [&](int chunk, int threads) {
      use_threads(threads);
      const Tensor in = upload(tokens);
      const Tensor out = blank(kCount, layer.query_cols());
      UsedCache cache(device(), layer, kPages);
      cache.store(in, std::array{SequenceSpan{0, kFirst, 0, pages}});
      for (int first = 0; first < kCount; first += chunk) {
        cache.step(in.slice_rows(kFirst + first, chunk),
                   std::array{SequenceSpan{0, chunk, kFirst + first, pages}}, out.slice_rows(first, chunk));
      }
      return download(out);
    };
    Reference expected(kCount, layer.query_cols());
    for (int token = 0; token < kCount; ++token) {
      for (int col = 0, dims = layer.kv.head_dim; col < expected.cols; col += dims)
        attend_in_float64(layer, tokens, kFirst + token, col / dims, expected.row(token).subspan(col, dims));
    }
    const Matrix decoded = run(1, 1);
    ASSERT_TRUE(is_within(decoded, expected)) << layer.describe();
    for (const auto& [chunk, threads] : {std::pair{6, 1}, {1, 2}, {6, 2}, {2, 5}})
      ASSERT_TRUE(agrees(run(chunk, threads), decoded, layer.kv.dtype)) << chunk << " on " << threads;
  }
}

// In chunks of 8, a sequence with nothing cached shares a batch with one that has: its softmax over the
// cached part is empty. With a window, so is the part over a whole page.
TEST_P(DeviceOps, AttentionWithAnEmptySoftmaxPartEqualsSoloRuns) {
  use_threads(3);
  for (const DType type : kFloatingTypes) {
    for (const auto& [cached, window] : {std::pair{32, 0}, {124, 0}, {124, 2}}) {
      const Layer layer{{2, 24, type}, 3, window};
      const std::array long_pages = {9, 2, 5};
      const std::array short_pages = {3};
      const int length = cached + 9;
      const Matrix both = rounded(random(length + 1, layer.cols()), type);
      const Tensor tokens = upload(both);  // the last row is a prompt of its own

      const Tensor solo = blank(tokens.rows, layer.query_cols());
      UsedCache(device(), layer)
          .run(tokens.slice_rows(0, length), long_pages, length, solo.slice_rows(0, length));
      UsedCache(device(), layer)
          .run(tokens.slice_rows(length, 1), short_pages, 1, solo.slice_rows(length, 1));

      const Tensor hadamard = blank(tokens.rows, layer.query_cols());
      UsedCache cache(device(), layer);
      cache.run(tokens.slice_rows(0, cached + 2), long_pages, 8, hadamard.slice_rows(0, cached + 2));
      const std::array<SequenceSpan, 2> batch = {{{0, 7, cached + 2, long_pages}, {7, 1, 0, short_pages}}};
      cache.step(tokens.slice_rows(cached + 2, 8), batch, hadamard.slice_rows(cached + 2, 8));

      const Matrix result = download(hadamard);
      EXPECT_TRUE(std::ranges::all_of(result.values, [](float value) { return std::isfinite(value); }));
      EXPECT_TRUE(same_bits(result, download(solo))) << layer.describe() << ", " << cached << " cached";
    }
  }
}

TEST_P(DeviceOps, AttentionOverNoTokensWritesNothing) {
  const Layer layer{{2, 8, DType::bfloat16}, 2};
  const Tensor out = blank(1, layer.query_cols());
  UsedCache cache(device(), layer);
  const std::array pages = {0};
  cache.step(blank(0, layer.cols()), {}, out.slice_rows(0, 0));
  cache.step(blank(0, layer.cols()), std::array{SequenceSpan{0, 0, 5, pages}}, out.slice_rows(0, 0));
  EXPECT_TRUE(same_bits(download(out), Matrix(1, out.cols, NAN)));
}

}  // namespace
}  // namespace cleave

#include <algorithm>
#include <cmath>
#include <numeric>

#include "device/device_fixture.hpp"

namespace cleave {
namespace {

constexpr int kLatentTokens = 150;
constexpr int kStateSlot = 1;
constexpr float kLatentScale = 0.2F;

struct LatentLayer {
  int heads, key_cols, value_cols;
  int window;       // 0 is none, and then there are no sinks either
  int ratio;        // 0 is no entries
  int index_heads;  // 0 is no picker
  int top_k;
  int pool = 1;  // the entries for each key of the picker
  int value_offset = 0;

  int row_cols() const { return std::max(key_cols, value_offset + value_cols); }
};

constexpr int kIndexCols = 5;
constexpr std::array kLatentLayers = {
    LatentLayer{3, 23, 17, 0, 1, 0, 0},         LatentLayer{67, 8, 6, 0, 1, 66, 9},
    LatentLayer{5, 70, 70, 19, 0, 0, 0},        LatentLayer{2, 66, 66, 140, 4, 2, 7},
    LatentLayer{1, 2, 1, 1, 8, 0, 0},           LatentLayer{3, 9, 9, 0, 1, 3, 5, 4},
    LatentLayer{2, 18, 18, 0, 1, 2, 20, 2, 37}, LatentLayer{2, 18, 18, 0, 1, 0, 0, 1, 18},
};

/// One sequence, in values that the cache's type holds exactly. The picker's are small whole numbers, so that
/// its scores are exact and often tie.
struct Sequence {
  Matrix queries, recent, entries, sinks, index_queries, index_weights, index_keys;
};

std::vector<int> picked_entries(const LatentLayer& layer, const Sequence& in, int token) {
  std::vector<std::pair<double, int>> ranked;
  const int all = layer.ratio > 0 ? (token + 1) / layer.ratio : 0;
  for (int entry = 0; entry < all / layer.pool; ++entry) {
    double score = 0;
    for (int head = 0; head < layer.index_heads; ++head) {
      double dot = 0;
      for (int col = 0; col < kIndexCols; ++col)
        dot += in.index_queries(token, head * kIndexCols + col) * in.index_keys(entry, col);
      score += in.index_weights(token, head) * std::max(dot, 0.0);
    }
    ranked.emplace_back(-score, entry);
  }
  std::ranges::sort(ranked);
  if (layer.index_heads > 0 && std::ssize(ranked) > layer.top_k) ranked.resize(layer.top_k);
  std::vector<int> entries;
  for (int entry = 0; entry < all; ++entry) {
    const int pool = entry / layer.pool;
    if (pool == all / layer.pool || std::ranges::count(ranked, pool, &std::pair<double, int>::second) > 0)
      entries.push_back(entry);
  }
  return entries;
}

Reference attention_in_float64(const LatentLayer& layer, const Sequence& in, DType dtype) {
  Reference result(kLatentTokens * layer.heads, layer.value_cols);
  for (int token = 0; token < kLatentTokens; ++token) {
    std::vector<const float*> rows;
    for (int at = std::max(token + 1 - layer.window, 0); at <= token; ++at) rows.push_back(&in.recent(at, 0));
    for (const int entry : picked_entries(layer, in, token)) rows.push_back(&in.entries(entry, 0));
    for (int head = 0; head < layer.heads; ++head) {
      const float* query = &in.queries(token, head * layer.key_cols);
      std::vector<double> weights;
      double total = layer.window > 0 ? std::exp(double{in.sinks(0, head)}) : 0;
      for (const float* row : rows) {
        const double dot = std::inner_product(query, query + layer.key_cols, row, 0.0, std::plus{},
                                              std::multiplies<double>{});
        total += weights.emplace_back(std::exp(dot * kLatentScale));
      }
      const double share_error = 1e-5 + (dtype == DType::bfloat16 ? 0x1p-8 : 0);
      for (std::size_t key = 0; key < rows.size(); ++key) {
        for (int col = 0; Bounded & out : result.row(token * layer.heads + head)) {
          const double term = weights[key] / total * rows[key][layer.value_offset + col++];
          out = {out.value + term, out.error + std::abs(term) * share_error};
        }
      }
    }
  }
  return result;
}

class LatentAttention : public DeviceOps {
 protected:
  Sequence random_sequence(const LatentLayer& layer, DType dtype) {
    const auto exact = [&](int cols) { return rounded(random(kLatentTokens, cols), dtype); };
    const auto whole = [&](int cols) {
      Matrix values = random(kLatentTokens, std::max(cols, 1));
      for (float& value : values.values) value = std::round(value);
      return values;
    };
    return {exact(layer.heads * layer.key_cols),
            exact(layer.key_cols),
            exact(layer.row_cols()),
            random(1, layer.heads),
            whole(layer.index_heads * kIndexCols),
            whole(layer.index_heads),
            whole(kIndexCols)};
  }

  /// `chunk` tokens at a time, on a cache that starts full of NaN. A row of the result is one head.
  Matrix run(const LatentLayer& layer, const Sequence& in, DType dtype, int chunk) {
    const int ratio = std::max(layer.ratio, 1);
    const int page_rows = 16 / ratio;
    const std::vector<int> pages = shuffled(ceil_div(kLatentTokens, 16));
    const int cache_rows = page_rows * static_cast<int>(pages.size());
    const CacheTensor entries{blank(cache_rows, layer.row_cols(), dtype), page_rows, ratio};
    const CacheTensor index_keys{blank(cache_rows, kIndexCols, dtype), page_rows / layer.pool,
                                 ratio * layer.pool};
    const CacheTensor ring{blank((kStateSlot + 1) * layer.window, layer.key_cols, dtype), layer.window};
    const Tensor heads = upload(in.queries);
    const Tensor recent = upload(in.recent, dtype);
    const Tensor sinks = upload(in.sinks);
    const Tensor index_queries = upload(in.index_queries);
    const Tensor index_weights = upload(in.index_weights);
    const Tensor top_k = blank(kLatentTokens, std::max(layer.top_k, 1));
    const SequenceSpan all{0, kLatentTokens, 0, pages};
    device().store_entries(upload(in.entries), entries, {&all, 1});
    device().store_entries(upload(in.index_keys), index_keys, {&all, 1});

    for (int first = 0; first < kLatentTokens; first += chunk) {
      const SequenceSpan span{0, std::min(chunk, kLatentTokens - first), first, pages, kStateSlot};
      const auto own = [&](Tensor rows) { return rows.slice_rows(first, span.tokens); };
      LatentAttentionArgs args{own(heads), layer.key_cols, layer.value_cols, kLatentScale, {&span, 1}};
      if (layer.window > 0) {
        args.window = {ring, own(recent)};
        args.sinks = sinks;
      }
      if (layer.ratio > 0) args.entries = entries;
      args.value_offset = layer.value_offset;
      if (layer.index_heads > 0) {
        device().select_top_k(
            {index_keys, own(index_queries), own(index_weights), args.sequences, own(top_k), args.heads});
        args.selection = {own(top_k), layer.pool};
      }
      device().latent_attention(args);
      if (args.window) device().store_recent(*args.window, args.sequences);
    }
    const Matrix wide = download(heads);
    return Matrix::of(kLatentTokens * layer.heads, layer.value_cols, [&](int row, int col) {
      return wide(row / layer.heads, row % layer.heads * layer.key_cols + col);
    });
  }
};

INSTANTIATE_TEST_SUITE_P(, LatentAttention, testing::ValuesIn(devices_to_test()),
                         testing::PrintToStringParamName());

TEST_P(LatentAttention, MatchesFloat64WithTheSameBitsInAnyChunks) {
  for (int index = 0; const LatentLayer& layer : kLatentLayers) {
    for (const DType dtype : kFloatingTypes) {
      SCOPED_TRACE(fmt::format("layer {} in {}", index, name_of(dtype)));
      use_threads(1);
      const Sequence in = random_sequence(layer, dtype);
      const Matrix whole = run(layer, in, dtype, kLatentTokens);
      ASSERT_TRUE(is_within(whole, attention_in_float64(layer, in, dtype)));
      use_threads(dtype == DType::bfloat16 ? 9 : 2);  // so many split the heads too
      ASSERT_TRUE(same_bits(run(layer, in, dtype, dtype == DType::float16 ? 37 : 1), whole));
    }
    ++index;
  }
}

TEST_P(LatentAttention, MatchesFloat64WithTheSameBitsWhenThreadsShareOneTokensRows) {
  constexpr int kHeads = 2;
  constexpr int kCols = 3;
  constexpr int kFirst = 8189;  // so that the tokens lie on both sides of the end of a split
  constexpr int kCount = 6;
  const Matrix entries = random(kFirst + kCount, kCols, 3);
  const Matrix queries = random(kCount, kHeads * kCols);
  const Matrix sinks = random(1, kHeads, 3);
  const std::array pages = {0};
  const auto in_chunks_of = [&](int chunk, int threads) {
    use_threads(threads);
    const Tensor heads = upload(queries);
    const CacheTensor stream{upload(entries), entries.rows};
    for (int first = 0; first < kCount; first += chunk) {
      const SequenceSpan span{0, chunk, kFirst + first, pages};
      device().latent_attention({heads.slice_rows(first, chunk),
                                 kCols,
                                 kCols,
                                 kLatentScale,
                                 {&span, 1},
                                 {},
                                 stream,
                                 {},
                                 upload(sinks)});
    }
    return download(heads);
  };
  const Reference expected = Reference::of(kCount, queries.cols, [&](int token, int col) {
    const float* query = &queries(token, col - col % kCols);
    double total = std::exp(double{sinks(0, col / kCols)});
    Bounded sum;
    for (int entry = 0; entry <= kFirst + token; ++entry) {
      const double weight =
          std::exp(std::inner_product(query, query + kCols, &entries(entry, 0), 0.0) * kLatentScale);
      const double term = weight * entries(entry, col % kCols);
      total += weight;
      sum = {sum.value + term, sum.error + 1e-5 * std::abs(term)};
    }
    return Bounded{sum.value / total, sum.error / total};
  });
  const Matrix whole = in_chunks_of(kCount, 1);
  EXPECT_TRUE(is_within(whole, expected));
  for (const auto& [chunk, threads] : {std::pair{1, 1}, {1, 2}, {1, 3}, {2, 3}}) {
    EXPECT_TRUE(agrees(in_chunks_of(chunk, threads), whole)) << chunk << " on " << threads;
  }
}

TEST_P(LatentAttention, CarriesAnOverflowOfTheIndexerToTheTokensThatScoreIt) {
  constexpr int kBadEntry = 30;
  const LatentLayer layer{1, 6, 6, 5, 4, 2, 7};
  Sequence in = random_sequence(layer, DType::float16);
  for (float& value : in.index_queries.values) value = std::abs(value) + 1;  // so that a ReLU would hide it
  Matrix expected = run(layer, in, DType::float16, kLatentTokens);
  for (int token = (kBadEntry + 1) * layer.ratio - 1; token < kLatentTokens; ++token)
    std::ranges::fill(expected.row(token), NAN);
  for (const float bad : {-1e5F, 1e5F, NAN}) {
    in.index_keys(kBadEntry, 2) = bad;
    ASSERT_TRUE(same_bits(run(layer, in, DType::float16, kLatentTokens), expected)) << bad;
  }
}

TEST_P(LatentAttention, MatchesFloat64AtThePublishedWidths) {
  for (const LatentLayer& layer : {LatentLayer{2, 576, 512, 0, 1, 0, 0}, {1, 512, 512, 5, 16, 0, 0}}) {
    Sequence in = random_sequence(layer, DType::bfloat16);
    for (float& value : in.queries.values) value /= 8;  // scores as large as with narrow heads
    const Matrix result = run(layer, in, DType::bfloat16, kLatentTokens);
    ASSERT_TRUE(is_within(result, attention_in_float64(layer, in, DType::bfloat16))) << layer.key_cols;
  }
}

TEST_P(LatentAttention, SelectsTheSameTopKWhenThreadsShareOneTokensScores) {
  constexpr int kEntries = 2500;
  constexpr int kPageRows = 100;
  const Matrix entries = random(kEntries, 4);
  const Matrix keys = random(kEntries, 4);
  const Matrix query = random(1, 4);
  const std::vector<int> pages = shuffled(kEntries / kPageRows);
  const auto result_on = [&](int threads) {
    use_threads(threads);
    const SequenceSpan last{0, 1, kEntries - 1, pages};
    const Tensor head = upload(query);
    const Selection selection{blank(1, 30)};
    device().select_top_k({{upload(keys), kPageRows},
                           upload(query),
                           upload(Matrix(1, 1, 1)),
                           {&last, 1},
                           selection.top_k,
                           head});
    device().latent_attention(
        {head, 4, 4, kLatentScale, {&last, 1}, {}, CacheTensor{upload(entries), kPageRows}, selection});
    return download(head);
  };
  const Matrix alone = result_on(1);
  EXPECT_TRUE(same_bits(result_on(3), alone));
}

}  // namespace
}  // namespace cleave

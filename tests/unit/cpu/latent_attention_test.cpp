#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/device_fixture.hpp"

namespace cleave {
namespace {

constexpr int kTokens = 150;
constexpr int kTail = 1;
constexpr float kScale = 0.2F;

struct Layer {
  int heads, key_cols, value_cols;
  int window;       // 0 is none, and then there are no sinks either
  int ratio;        // 0 is no entries
  int index_heads;  // 0 is no picker
  int top_k;
};

constexpr int kIndexCols = 5;
constexpr std::array kLayers = {
    Layer{3, 23, 17, 0, 1, 0, 0},   Layer{67, 8, 6, 0, 1, 66, 9}, Layer{5, 70, 70, 19, 0, 0, 0},
    Layer{2, 66, 66, 140, 4, 2, 7}, Layer{1, 2, 1, 1, 8, 0, 0},
};

/// One sequence, in values that the cache's type holds exactly. The picker's are small whole numbers, so that
/// its scores are exact and often tie.
struct Sequence {
  Matrix queries, recent, entries, sinks, index_queries, index_weights, index_keys;
};

std::vector<int> picked_entries(const Layer& layer, const Sequence& in, int token) {
  std::vector<std::pair<double, int>> ranked;
  for (int entry = 0; layer.ratio > 0 && entry < (token + 1) / layer.ratio; ++entry) {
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
  std::vector<int> entries(ranked.size());
  std::ranges::transform(ranked, entries.begin(), &std::pair<double, int>::second);
  return entries;
}

Reference attention_in_float64(const Layer& layer, const Sequence& in, DType dtype) {
  Reference result(kTokens * layer.heads, layer.value_cols);
  for (int token = 0; token < kTokens; ++token) {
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
        total += weights.emplace_back(std::exp(dot * kScale));
      }
      const double share_error = 1e-5 + (dtype == DType::bfloat16 ? 0x1p-8 : 0);
      for (std::size_t key = 0; key < rows.size(); ++key) {
        for (int col = 0; Bounded & out : result.row(token * layer.heads + head)) {
          const double term = weights[key] / total * rows[key][col++];
          out = {out.value + term, out.error + std::abs(term) * share_error};
        }
      }
    }
  }
  return result;
}

class LatentAttention : public DeviceOps {
 protected:
  Sequence draw(const Layer& layer, DType dtype) {
    const auto exact = [&](int cols) { return rounded(random(kTokens, cols), dtype); };
    const auto whole = [&](int cols) {
      Matrix values = random(kTokens, std::max(cols, 1));
      for (float& value : values.values) value = std::round(value);
      return values;
    };
    return {exact(layer.heads * layer.key_cols),
            exact(layer.key_cols),
            exact(layer.key_cols),
            random(1, layer.heads),
            whole(layer.index_heads * kIndexCols),
            whole(layer.index_heads),
            whole(kIndexCols)};
  }

  /// `chunk` tokens at a time, on a cache that starts full of NaN. A row of the result is one head.
  Matrix run(const Layer& layer, const Sequence& in, DType dtype, int chunk) {
    const int ratio = std::max(layer.ratio, 1);
    const int page_rows = 16 / ratio;
    const std::vector<int> pages = shuffled(ceil_div(kTokens, 16));
    const int cache_rows = page_rows * static_cast<int>(pages.size());
    const Stream entries{blank(cache_rows, layer.key_cols, dtype), page_rows, ratio};
    const Stream index_keys{blank(cache_rows, kIndexCols, dtype), page_rows, ratio};
    const Stream ring{blank((kTail + 1) * layer.window, layer.key_cols, dtype), layer.window};
    const Tensor heads = upload(in.queries);
    const Tensor recent = upload(in.recent, dtype);
    const Tensor sinks = upload(in.sinks);
    const Tensor index_queries = upload(in.index_queries);
    const Tensor index_weights = upload(in.index_weights);
    const SequenceSpan all{0, kTokens, 0, pages};
    device().store_entries(upload(in.entries), entries, {&all, 1});
    device().store_entries(upload(in.index_keys), index_keys, {&all, 1});

    for (int first = 0; first < kTokens; first += chunk) {
      const SequenceSpan span{0, std::min(chunk, kTokens - first), first, pages, kTail};
      const auto own = [&](Tensor rows) { return rows.slice_rows(first, span.tokens); };
      LatentAttentionArgs args{own(heads), layer.key_cols, layer.value_cols, kScale, {&span, 1}};
      if (layer.window > 0) {
        args.window = {ring, own(recent)};
        args.sinks = sinks;
      }
      if (layer.ratio > 0) args.entries = entries;
      if (layer.index_heads > 0)
        args.picker = {index_keys, own(index_queries), own(index_weights), layer.top_k};
      device().latent_attention(args);
      if (args.window) device().store_recent(*args.window, args.sequences);
    }
    const Matrix wide = download(heads);
    return Matrix::of(kTokens * layer.heads, layer.value_cols, [&](int row, int col) {
      return wide(row / layer.heads, row % layer.heads * layer.key_cols + col);
    });
  }
};

INSTANTIATE_TEST_SUITE_P(Cpu, LatentAttention, testing::ValuesIn(native_and_emulated_sets()),
                         testing::PrintToStringParamName());

TEST_P(LatentAttention, MatchesFloat64WithTheSameBitsInAnyChunks) {
  for (int index = 0; const Layer& layer : kLayers) {
    for (const DType dtype : kFloatingTypes) {
      SCOPED_TRACE(fmt::format("layer {} in {}", index, name_of(dtype)));
      use_threads(1);
      const Sequence in = draw(layer, dtype);
      const Matrix whole = run(layer, in, dtype, kTokens);
      ASSERT_TRUE(is_within(whole, attention_in_float64(layer, in, dtype)));
      use_threads(2);
      ASSERT_TRUE(same_bits(run(layer, in, dtype, dtype == DType::float16 ? 37 : 1), whole));
    }
    ++index;
  }
}

TEST_P(LatentAttention, PicksTheSameWhenThreadsShareOneTokensScores) {
  constexpr int kEntries = 2500;
  constexpr int kPageRows = 100;
  const Matrix entries = random(kEntries, 4);
  const Matrix keys = random(kEntries, 4);
  const Matrix query = random(1, 4);
  const std::vector<int> pages = shuffled(kEntries / kPageRows);
  const auto result_on = [&](int threads) {
    use_threads(threads);
    const SequenceSpan last{0, 1, kEntries - 1, pages};
    const EntryPicker picker{{upload(keys), kPageRows}, upload(query), upload(Matrix(1, 1, 1)), 30};
    const Tensor head = upload(query);
    device().latent_attention(
        {head, 4, 4, kScale, {&last, 1}, {}, Stream{upload(entries), kPageRows}, picker});
    return download(head);
  };
  const Matrix alone = result_on(1);
  EXPECT_TRUE(same_bits(result_on(3), alone));
}

}  // namespace
}  // namespace cleave

#include <cmath>
#include <numeric>

#include "base/error.hpp"
#include "bench.hpp"

namespace cleave::gpu_bench {
namespace {

constexpr DType kCacheType = DType::bfloat16;
constexpr double kCachedBytes = 2;

/// Sequences whose last `tokens` are the batch.
struct Step {
  int sequences, tokens, context;

  int rows() const { return sequences * tokens; }
  std::string name(std::string_view kind) const {
    return fmt::format("attention/{}/{}_{}_at_{}", kind, tokens == 1 ? "decode" : "prefill", rows(), context);
  }
  /// Over all rows, of `count(tokens that the row sees)`.
  template <typename Count>
  double sum(const Count& count) const {
    double total = 0;
    for (int seen = context - tokens + 1; seen <= context; ++seen) total += count(seen);
    return total * sequences;
  }
};

/// A step's sequences once for each set of data, all with pages and state slots of their own.
class Batches {
 public:
  Batches(Step step, int sets, int page_tokens)
      : size_(step.sequences), pages_(std::size_t{1} * sets * size_ * (step.context / page_tokens)) {
    std::iota(pages_.begin(), pages_.end(), 0);
    const std::size_t each = step.context / page_tokens;
    for (int index = 0; index < sets * size_; ++index) {
      sequences_.push_back({index % size_ * step.tokens, step.tokens, step.context - step.tokens,
                            std::span(pages_).subspan(index * each, each), index});
    }
  }

  int pages() const { return static_cast<int>(pages_.size()); }
  int state_slots() const { return static_cast<int>(sequences_.size()); }
  std::span<const SequenceSpan> operator[](std::size_t set) const {
    return std::span(sequences_).subspan(set * size_, size_);
  }

 private:
  int size_;
  std::vector<int> pages_;
  std::vector<SequenceSpan> sequences_;
};

void time_compressed(Bench& bench, Step step, int ratio) {
  constexpr int kTokensInPage = 128;
  const std::string name = step.name(fmt::format("ratio_{}", ratio));
  if (!bench.wants(name)) return;
  Device& device = bench.device;
  const Shapes& v4 = bench.shapes;
  const bool has_indexer = ratio == 4;
  const int index_cols = has_indexer ? v4.index_head_dim : 0;
  const int entries = step.context / ratio;
  const int max_selected = has_indexer ? v4.index_top_k : entries;

  const int rows_read = v4.window + step.tokens - 1 + std::min(entries, step.tokens * max_selected);
  const double cache_bytes = kCachedBytes * step.sequences * (rows_read * v4.head_dim + entries * index_cols);
  const double query_bytes = 1.0 * sizeof(float) * step.rows() * v4.heads * (2 * v4.head_dim + index_cols);
  const Work work{cache_bytes + query_bytes, v4.heads * step.sum([&](int seen) {
                    return 4 * v4.head_dim * (v4.window + std::min(seen / ratio, max_selected)) +
                           2 * index_cols * (seen / ratio);
                  })};

  const int sets = bench.sets_for(work.bytes);
  const Batches batches(step, sets, kTokensInPage);
  const int page_rows = kTokensInPage / ratio;
  const Scratch values = random_rows(device, batches.pages() * page_rows, v4.head_dim, kCacheType);
  const Scratch keys = random_rows(device, batches.pages() * page_rows, v4.index_head_dim, kCacheType);
  const Scratch rings = random_rows(device, batches.state_slots() * v4.window, v4.head_dim, kCacheType);
  const Scratch fresh = random_rows(device, step.rows(), v4.head_dim, kCacheType);
  const Scratch heads = random_rows(device, step.rows(), v4.heads * v4.head_dim);
  const Scratch index_queries = random_rows(device, step.rows(), v4.heads * v4.index_head_dim);
  const Scratch index_weights = random_rows(device, step.rows(), v4.heads);
  const Scratch sinks = random_rows(device, 1, v4.heads);
  LatentAttentionArgs args{
      .heads = heads,
      .key_cols = v4.head_dim,
      .value_cols = v4.head_dim,
      .scale = static_cast<float>(1 / std::sqrt(v4.head_dim)),
      .window = RecentRows{{rings, v4.window}, fresh},
      .entries = CacheTensor{values, page_rows, ratio},
      .sinks = sinks,
  };
  const Scratch top_k = random_rows(device, step.rows(), v4.index_top_k);
  if (has_indexer) args.selection = Selection{top_k};
  bench.report(name, work, bench.time(sets, [&](int set) {
    args.sequences = batches[set];
    if (has_indexer)
      device.select_top_k(
          {{keys, page_rows, ratio}, index_queries, index_weights, args.sequences, top_k, heads});
    device.latent_attention(args);
  }));
}

/// With the heads of Qwen3-30B-A3B.
void time_grouped_query(Bench& bench, Step step) {
  const std::string name = step.name("qwen");
  if (!bench.wants(name)) return;
  Device& device = bench.device;
  const KvShape shape{4, bench.shapes.index_head_dim, kCacheType};
  const int query_cols = 32 * shape.head_dim;
  const int kv_cols = 2 * shape.heads * shape.head_dim;
  const Work work{
      kCachedBytes * step.sequences * step.context * kv_cols + 2.0 * sizeof(float) * step.rows() * query_cols,
      step.sum([&](int seen) { return 4.0 * query_cols * seen; })};

  const int sets = bench.sets_for(work.bytes);
  const Batches batches(step, sets, kPageTokens);
  // Random values are as good in any layout of a page.
  const auto page_rows = static_cast<int>(ceil_div(device.page_bytes(shape), row_bytes(kCacheType, kv_cols)));
  const Scratch cache = random_rows(device, batches.pages() * page_rows, kv_cols, kCacheType);
  const Scratch queries = random_rows(device, step.rows(), query_cols);
  const Scratch out = random_rows(device, step.rows(), query_cols);
  const auto scale = static_cast<float>(1 / std::sqrt(shape.head_dim));
  bench.report(name, work, bench.time(sets, [&](int set) {
    device.attention({queries, {cache.data, shape, batches[set]}, scale, 0, out});
  }));
}

}  // namespace

void time_attention(Bench& bench) {
  const Shapes& sizes = bench.shapes;
  const std::array<Step, 4> steps = {{{1, 1, sizes.context},
                                      {sizes.decode_batch, 1, sizes.context},
                                      {1, sizes.prefill_tokens, sizes.context},
                                      {1, 1, sizes.long_context}}};
  for (const int ratio : {4, 128}) {
    for (const Step step : steps) time_compressed(bench, step, ratio);
  }
  for (const Step step : steps) time_grouped_query(bench, step);
}

}  // namespace cleave::gpu_bench

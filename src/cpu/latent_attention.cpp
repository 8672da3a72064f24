#include <cmath>

#include "cpu/indexer_top_k.hpp"
#include "cpu/ops.hpp"
#include "cpu/split_kv.hpp"

namespace cleave::cpu {
namespace {

/// A token's keys are its window's rows, and then its entries. Both the keys and the heads are split.
class LatentAttention final : SplitKvAttention {
 public:
  LatentAttention(Workers& workers, const LatentAttentionArgs& args)
      : workers_(workers),
        args_(args),
        kernels_(kernels_for(workers.kernels(),
                             args.window ? args.window->ring : args.entries.value_or(CacheTensor{}))),
        // Beside a window, a token has only some hundred keys at any usual context.
        split_keys_(args.window ? 64 : 512) {}

  void run() {
    // Fewer heads together repeat the reading of keys, so they are halved only while threads would be idle.
    std::vector<QueryGroup> groups = plan(panel_queries());
    for (int queries = panel_queries() / 2;
         queries >= workers_.kernels().latent->vector_lanes && count_splits(groups) < workers_.threads();
         queries /= 2) {
      groups = plan(queries);
    }
    SplitKvAttention::run(workers_, groups, args_.value_cols, kernels_.scratch_bytes(args_.key_cols));
  }

 private:
  /// Some heads of some consecutive tokens, which can all use the keys of the last one.
  struct Queries {
    const SequenceSpan* sequence;
    int first_token;  // within the span
    int tokens;
    int first_head;
    int heads;

    int last_row() const { return sequence->first_row + first_token + tokens - 1; }
    int end_position() const { return sequence->first_position + first_token + tokens; }
  };

  int heads() const { return args_.heads.cols / args_.key_cols; }
  int panel_queries() const { return workers_.kernels().panel_outputs; }

  static std::int64_t count_splits(std::span<const QueryGroup> groups) {
    std::int64_t splits = 0;
    for (const QueryGroup& group : groups) splits += group.end_split;
    return splits;
  }

  std::vector<QueryGroup> plan(int max_queries) {
    // Where each token sees just one key more than the last, few heads of several tokens fill a panel.
    const int max_tokens = args_.tokens_share_keys() ? std::max(max_queries / heads(), 1) : 1;
    queries_.clear();
    for (const SequenceSpan& sequence : args_.sequences) {
      for (int token = 0; token < sequence.tokens; token += max_tokens) {
        for (int head = 0; head < heads(); head += max_queries) {
          queries_.push_back({&sequence, token, std::min(max_tokens, sequence.tokens - token), head,
                              std::min(max_queries, heads() - head)});
        }
      }
    }
    std::ranges::reverse(queries_);  // the longest first
    std::vector<QueryGroup> groups(queries_.size());
    std::ranges::transform(queries_, groups.begin(), [&](const Queries& queries) {
      const int keys = window_keys(queries) + entry_keys(queries);
      return QueryGroup{queries.tokens * queries.heads, 0, std::max(ceil_div(keys, split_keys_), 1)};
    });
    return groups;
  }

  int window_keys(const Queries& queries) const {
    return args_.window ? std::min(queries.end_position(), args_.window->width) : 0;
  }

  int entry_keys(const Queries& queries) const {
    if (!args_.entries) return 0;
    const int entries = args_.entries->entries_before(queries.end_position());
    return args_.selection ? args_.selection->count_among(entries) : entries;
  }

  Rows keys_of(const Queries& queries, int first, int end) const {
    const SequenceSpan& sequence = *queries.sequence;
    const int recent = window_keys(queries);
    Rows keys;
    keys.reserve(end - first);
    for (int key = first; args_.window && key < std::min(end, recent); ++key) {
      const int position = queries.end_position() - recent + key;
      const int own = position - sequence.first_position;
      keys.push_back(own < 0 ? args_.window->ring.recent(sequence, position).data
                             : args_.window->fresh.row(sequence.first_row + own));
    }
    if (!args_.entries) return keys;
    first = std::max(first - recent, 0);
    end -= recent;
    const int entries = args_.entries->entries_before(queries.end_position());
    const int seen = entry_keys(queries);
    if (!args_.selection || seen == entries) {
      append_entries(*args_.entries, sequence.pages, first, end, keys);
      return keys;
    }
    const auto& [top_k, pool] = *args_.selection;
    const float* kept = floats(top_k, queries.last_row());
    for (int key = first; key < end; ++key) {
      const int entry = key < top_k.cols * pool ? static_cast<int>(kept[key / pool]) * pool + key % pool
                                                : entries - seen + key;
      keys.push_back(args_.entries->entry(sequence, entry).data);
    }
    return keys;
  }

  void attend(int group, int split, SplitKvPartial out, std::byte* scratch,
              bool is_same_task) const override {
    const Queries& queries = queries_[group];
    const int count = queries.tokens * queries.heads;
    const int first = split * split_keys_;
    const int end = window_keys(queries) + entry_keys(queries);
    const Rows keys = keys_of(queries, first, std::min(end, first + split_keys_));
    std::vector<float*> places(count);
    std::vector<int> visible(count);
    std::vector<float> sinks(count, -INFINITY);
    for (int query = 0; query < count; ++query) {
      places[query] = result(group, query);
      visible[query] = end - first - (queries.tokens - 1 - query / queries.heads);
      if (args_.sinks && split == 0)
        sinks[query] = floats(*args_.sinks, 0)[queries.first_head + query % queries.heads];
    }
    const SharedKeys rows{places.data(),  count,   keys.data(), static_cast<int>(keys.size()),
                          args_.key_cols, scratch, is_same_task};
    kernels_.attend(
        {rows, visible.data(), sinks.data(), args_.value_offset, args_.value_cols, args_.scale, out});
  }

  float* result(int group, int query) const override {
    const Queries& queries = queries_[group];
    return floats(args_.heads, queries.sequence->first_row + queries.first_token + query / queries.heads) +
           std::int64_t{queries.first_head + query % queries.heads} * args_.key_cols;
  }

  Workers& workers_;
  const LatentAttentionArgs& args_;
  const SharedKeyKernels& kernels_;
  int split_keys_;
  std::vector<Queries> queries_;  // by group
};

}  // namespace

void latent_attention(Workers& workers, const LatentAttentionArgs& args) {
  LatentAttention(workers, args).run();
}

}  // namespace cleave::cpu

#include "cuda/attention.hpp"

#include <algorithm>
#include <bit>

namespace cleave::cuda {
namespace {

constexpr int kWantedBlocks = 256;

/// Rounds a length up to three significant bits, so that a launch that depends on it repeats as it grows.
int bucketed(int length) {
  return round_up(length, std::max(static_cast<int>(std::bit_floor<unsigned>(length)) / 4, 64));
}

/// Heads that read the same columns of the cache.
struct HeadGroup {
  int first_head = 0;
  int heads = 0;
  int key_col = 0;
};

void add_tasks(const SequenceSpan& sequence, int first_page, HeadGroup group, bool can_join_tokens,
               AttentionKind kind, std::vector<AttentionTask>& tasks) {
  const int queries = queries_at_once(kind);
  const int step = can_join_tokens ? std::max(queries / group.heads, 1) : 1;
  for (int token = 0; token < sequence.tokens; token += step) {
    for (int head = 0; head < group.heads; head += queries) {
      tasks.push_back({sequence.first_row + token, sequence.first_position + token,
                       std::min(step, sequence.tokens - token), group.first_head + head,
                       std::min(queries, group.heads - head), group.key_col, first_page,
                       sequence.first_position, sequence.state_slot});
    }
  }
}

int longest_of(std::span<const SequenceSpan> sequences) {
  int longest = 0;
  for (const SequenceSpan& sequence : sequences) longest = std::max(longest, sequence.end_position());
  return longest;
}

AttentionKind kind_of(const Attend& attend) {
  const int row_cols =
      round_up(attend.key_cols, 16) + (attend.value_offset > 0 ? round_up(attend.value_cols, 16) : 0);
  if (attend.cache_dtype == DType::float32 || row_cols > kMaxKeyCols) return AttentionKind::exact;
  return attend.key_cols <= kNarrowCols ? AttentionKind::narrow : AttentionKind::wide;
}

void check_widths(int key_cols, int value_cols) {
  if (key_cols <= kMaxKeyCols && value_cols <= kMaxValueCols) return;
  throw Error(
      "this model's heads have keys of {} and values of {}, and CUDA takes up to {} and {}; use --device cpu",
      key_cols, value_cols, kMaxKeyCols, kMaxValueCols);
}

}  // namespace

CacheTensor rows_of(const PagedKv& cache) {
  return {Tensor::contiguous(cache.pages, cache.shape.dtype, 0, 2 * cache.shape.heads * cache.shape.head_dim),
          kPageTokens};
}

AttentionRunner::PageLists AttentionRunner::send_pages(std::span<const SequenceSpan> sequences) {
  std::vector<int> pages;
  std::vector<int> starts;
  for (const SequenceSpan& sequence : sequences) {
    starts.push_back(static_cast<int>(pages.size()));
    pages.insert(pages.end(), sequence.pages.begin(), sequence.pages.end());
  }
  // Most layers of a step have the same pages.
  if (pages != sent_.pages || queue_.finishes() != sent_.finishes)
    sent_ = {queue_.send(pages), queue_.finishes(), std::move(pages)};
  return {sent_.on_gpu, std::move(starts)};
}

void AttentionRunner::attend(const AttentionArgs& args) {
  const auto [kv_heads, head_dim, dtype] = args.cache.shape;
  const std::span<const SequenceSpan> sequences = args.cache.sequences;
  const PageLists lists = send_pages(sequences);
  const int group = args.queries.cols / head_dim / kv_heads;
  Attend attend{.queries = args.queries,
                .out = args.out,
                .key_cols = head_dim,
                .value_cols = head_dim,
                .value_offset = kv_heads * head_dim,
                .scale = args.scale,
                .cache_dtype = dtype,
                .entries = {rows_of(args.cache).rows, kPageTokens, 1, lists.pages},
                .entry_window = args.window};
  attend.kind = kind_of(attend);
  std::vector<AttentionTask> tasks;
  for (std::size_t index = 0; index < sequences.size(); ++index) {
    for (int head = 0; head < kv_heads; ++head)
      add_tasks(sequences[index], lists.starts[index], {head * group, group, head * head_dim}, true,
                attend.kind, tasks);
  }
  const int longest = longest_of(sequences);
  run(attend, tasks, args.window > 0 ? std::min(args.window, longest) : longest);
}

void AttentionRunner::attend(const LatentAttentionArgs& args) {
  const PageLists lists = send_pages(args.sequences);
  Attend attend{{}, args.heads, args.heads, args.key_cols, args.value_cols, args.value_offset, args.scale};
  int max_keys = 0;
  if (args.entries) {
    attend.cache_dtype = args.entries->rows.dtype;
    attend.entries = {args.entries->rows, args.entries->block_rows, args.entries->tokens_per_entry,
                      lists.pages};
    max_keys = args.entries->entries_before(longest_of(args.sequences));
  }
  if (args.selection) {
    attend.selection = *args.selection;
    max_keys = std::min(max_keys, (args.selection->top_k.cols + 1) * args.selection->pool - 1);
  }
  if (args.window) {
    attend.cache_dtype = args.window->ring.rows.dtype;
    attend.ring = args.window->ring.rows;
    attend.fresh = args.window->fresh;
    attend.ring_rows = args.window->ring.block_rows;
    attend.ring_window = args.window->width;
    max_keys += attend.ring_window;
  }
  if (args.sinks) attend.sinks = reinterpret_cast<const float*>(args.sinks->data);

  attend.kind = kind_of(attend);
  std::vector<AttentionTask> tasks;
  for (std::size_t index = 0; index < args.sequences.size(); ++index) {
    add_tasks(args.sequences[index], lists.starts[index], {0, args.heads.cols / args.key_cols, 0},
              args.tokens_share_keys(), attend.kind, tasks);
  }
  run(attend, tasks, max_keys);
}

void AttentionRunner::select_top_k(const IndexerTopK& indexer) {
  constexpr int kMaxScores = 1 << 24;
  const std::span<const SequenceSpan> sequences = indexer.sequences;
  const PageLists lists = send_pages(sequences);
  const CacheTensor& keys = indexer.keys;
  std::vector<TopKTask> tasks;
  for (std::size_t index = 0; index < sequences.size(); ++index) {
    const SequenceSpan& sequence = sequences[index];
    for (int token = 0; token < sequence.tokens; ++token) {
      const int entries = keys.entries_before(sequence.first_position + token + 1);
      if (entries > indexer.top_k.cols)
        tasks.push_back({sequence.first_row + token, lists.starts[index], entries});
    }
  }
  if (tasks.empty()) return;

  const TopKTask* sent = queue_.send(tasks);
  const int max_entries = bucketed(keys.entries_before(longest_of(sequences)));
  const int step = ceil_div(kMaxScores, max_entries);
  for (int first = 0, count = static_cast<int>(tasks.size()); first < count; first += step) {
    const Tensor scores = scores_.reshape(memory_, std::min(step, count - first), max_entries);
    // A block loads a token's queries once, so it takes more entries where there are blocks enough.
    const int rounds = std::clamp(scores.rows * scores.cols / (kEntriesAtOnce * 4 * kWantedBlocks), 1, 16);
    queue_.run(SelectTopK{{keys.rows, keys.block_rows, keys.tokens_per_entry, lists.pages},
                          indexer.queries,
                          indexer.weights,
                          sent + first,
                          scores,
                          rounds * kEntriesAtOnce,
                          indexer.top_k,
                          indexer.attention_queries});
  }
}

/// Split-KV: with too few tasks to fill the GPU, as at decode, each one's keys are shared among blocks.
void AttentionRunner::run(Attend attend, const std::vector<AttentionTask>& tasks, int max_keys) {
  check_widths(attend.key_cols, attend.value_cols);
  if (tasks.empty()) return;
  attend.tasks = queue_.send(tasks);
  attend.task_count = static_cast<int>(tasks.size());
  for (const AttentionTask& task : tasks)
    attend.max_queries = std::max(attend.max_queries, task.tokens * task.heads);
  // A wide block has an SM to itself, and takes longest over a key.
  const bool is_wide = attend.kind == AttentionKind::wide;
  const int blocks = is_wide ? kWantedBlocks / 2 : kWantedBlocks;
  const int wanted = (blocks + attend.task_count / 2) / attend.task_count;
  attend.kv_splits = std::clamp(std::min(wanted, bucketed(max_keys) / (is_wide ? 32 : 128)), 1, kMaxKvSplits);
  if (attend.kv_splits > 1) {
    attend.partials = partials_.reshape(memory_, attend.task_count * attend.max_queries * attend.kv_splits,
                                        round_up(attend.value_cols + 2, 4));
  }
  queue_.run(attend);
}

}  // namespace cleave::cuda

#include "cpu/latent_attention.hpp"

#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

namespace cleave::cpu {
namespace {

constexpr int kEntriesPerTask = 1024;

using Rows = std::vector<const std::byte*>;

/// Some heads of some consecutive tokens, which can all use the rows of the last one.
struct Task {
  const SequenceSpan* sequence;
  int first_token;  // within the span
  int tokens;
  int first_head;
  int heads;
};

/// Orders as the scores do, the earlier of two equal ones first, and has a place for NaN too.
std::uint64_t rank_of(float score, int index) {
  const auto bits = std::bit_cast<std::uint32_t>(score);
  const std::uint32_t ordered = std::signbit(score) ? ~bits : bits | 0x80000000;
  return std::uint64_t{~ordered} << 32 | static_cast<std::uint32_t>(index);
}

/// The indices of the `count` highest scores, rising.
std::vector<int> highest(const std::vector<float>& scores, int count) {
  // Few scores beat the worst one kept, so the candidates are seldom cut back.
  std::vector<std::uint64_t> kept;
  std::uint64_t worst = UINT64_MAX;
  const auto cut_back = [&] {
    std::ranges::nth_element(kept, kept.begin() + count - 1);
    kept.resize(count);
    worst = kept.back();
  };
  for (int index = 0; index < std::ssize(scores); ++index) {
    if (const std::uint64_t rank = rank_of(scores[index], index); rank < worst) kept.push_back(rank);
    if (std::ssize(kept) == 2L * count) cut_back();
  }
  cut_back();
  std::vector<int> indices(count);
  std::ranges::transform(kept, indices.begin(), [](std::uint64_t rank) { return static_cast<int>(rank); });
  std::ranges::sort(indices);
  return indices;
}

void append_entries(const Stream& stream, std::span<const int> pages, int count, Rows& rows) {
  rows.reserve(rows.size() + count);
  for (int first = 0; first < count; first += stream.block_rows) {
    const Tensor page = stream.block(pages[first / stream.block_rows]);
    for (int row = 0; row < std::min(page.rows, count - first); ++row) rows.push_back(page.row(row));
  }
}

class LatentAttention {
 public:
  LatentAttention(Workers& workers, const LatentKernels& kernels, const LatentAttentionArgs& args)
      : workers_(workers), kernels_(kernels), args_(args) {}

  void run() {
    if (has_few_tokens()) pick_together();
    const std::vector<Task> tasks = plan();
    workers_.run(std::ssize(tasks), [&](int index, Workspace& workspace) {
      const Task& task = tasks[tasks.size() - 1 - index];  // the longest first
      attend(task, rows_of(*task.sequence, task.first_token + task.tokens - 1, workspace), workspace);
    });
  }

 private:
  int heads() const { return args_.heads.cols / args_.key_cols; }
  bool has_few_tokens() const { return args_.heads.rows < workers_.threads(); }
  int panel_queries() const { return workers_.kernels().panel_outputs; }
  const SharedKeyKernels& kernels_for(const Stream& stream) const {
    return kernels_.shared_keys[static_cast<int>(stream.rows.dtype)];
  }

  std::vector<Task> plan() const {
    // Where each token sees just one row more than the last, few heads of several tokens fill a panel.
    const bool rows_are_shared =
        !args_.window && !args_.picker && args_.entries && args_.entries->tokens_per_entry == 1;
    const int most_tokens = rows_are_shared ? std::max(panel_queries() / heads(), 1) : 1;
    const int most_heads = has_few_tokens() ? panel_queries() : heads();
    std::vector<Task> tasks;
    for (const SequenceSpan& sequence : args_.sequences) {
      for (int token = 0; token < sequence.tokens; token += most_tokens) {
        for (int head = 0; head < heads(); head += most_heads) {
          tasks.push_back({&sequence, token, std::min(most_tokens, sequence.tokens - token), head,
                           std::min(most_heads, heads() - head)});
        }
      }
    }
    return tasks;
  }

  Rows rows_of(const SequenceSpan& sequence, int token, Workspace& workspace) const {
    Rows rows;
    const int end = sequence.first_position + token + 1;
    if (args_.window) {
      const auto& [ring, fresh] = *args_.window;
      for (int position = std::max(end - ring.block_rows, 0); position < end; ++position) {
        const int own = position - sequence.first_position;
        rows.push_back(own < 0 ? ring.recent(sequence, position).data : fresh.row(sequence.first_row + own));
      }
    }
    if (!args_.entries) return rows;
    const int entries = args_.entries->entries_before(end);
    if (!args_.picker || entries <= args_.picker->top_k) {
      append_entries(*args_.entries, sequence.pages, entries, rows);
      return rows;
    }
    const int row = sequence.first_row + token;
    std::vector<int> picks;
    if (has_few_tokens()) {
      picks = picks_by_row_[row];
    } else {
      std::vector<float> scores(entries);
      score(*args_.picker, sequence, row, 0, scores, workspace);
      picks = highest(scores, args_.picker->top_k);
    }
    for (const int index : picks) rows.push_back(args_.entries->entry(sequence, index).data);
    return rows;
  }

  /// Picks for one token after another, with all threads on its scores: at a long context, they are most of a
  /// step.
  void pick_together() {
    if (!args_.picker) return;
    const EntryPicker& picker = *args_.picker;
    const int part_size = round_up(kEntriesPerTask, picker.keys.block_rows);
    picks_by_row_.resize(args_.heads.rows);
    for (const SequenceSpan& sequence : args_.sequences) {
      for (int token = 0; token < sequence.tokens; ++token) {
        const int row = sequence.first_row + token;
        const int entries = picker.keys.entries_before(sequence.first_position + token + 1);
        if (entries <= picker.top_k) continue;
        std::vector<float> scores(entries);
        workers_.run(ceil_div(entries, part_size), [&](int part, Workspace& workspace) {
          const int first = part * part_size;
          score(picker, sequence, row, first,
                std::span(scores).subspan(first, std::min(part_size, entries - first)), workspace);
        });
        picks_by_row_[row] = highest(scores, picker.top_k);
      }
    }
  }

  /// `first_entry` begins a page, and `scores` begin as zeros.
  void score(const EntryPicker& picker, const SequenceSpan& sequence, int row, int first_entry,
             std::span<float> scores, Workspace& workspace) const {
    const SharedKeyKernels& kernels = kernels_for(picker.keys);
    const int cols = picker.keys.rows.cols;
    const int entries = static_cast<int>(scores.size());
    std::byte* scratch = workspace.reserve(kernels.scratch_bytes(cols));
    Rows keys;
    append_entries(picker.keys, sequence.pages.subspan(first_entry / picker.keys.block_rows), entries, keys);
    std::vector<float*> queries(picker.weights.cols);
    for (std::int64_t head = 0; float*& query : queries) query = floats(picker.queries, row) + head++ * cols;
    for (int head = 0; head < picker.weights.cols; head += panel_queries()) {
      const int count = std::min(panel_queries(), picker.weights.cols - head);
      kernels.score({&queries[head], count, keys.data(), entries, cols, scratch},
                    floats(picker.weights, row) + head, scores.data());
    }
  }

  void attend(const Task& task, const Rows& rows, Workspace& workspace) const {
    std::vector<float*> queries;
    std::vector<int> visible;
    std::vector<float> sinks;
    const int row_count = static_cast<int>(rows.size());
    for (int token = 0; token < task.tokens; ++token) {
      float* token_heads = floats(args_.heads, task.sequence->first_row + task.first_token + token);
      for (std::int64_t head = task.first_head; head < task.first_head + task.heads; ++head) {
        queries.push_back(token_heads + head * args_.key_cols);
        visible.push_back(row_count - (task.tokens - 1 - token));
        sinks.push_back(args_.sinks ? floats(*args_.sinks, 0)[head] : -INFINITY);
      }
    }
    const SharedKeyKernels& kernels =
        kernels_for(args_.window ? args_.window->ring : args_.entries.value_or(Stream{}));
    std::byte* scratch = workspace.reserve(kernels.scratch_bytes(args_.key_cols));
    for (int first = 0, end = static_cast<int>(queries.size()); first < end; first += panel_queries()) {
      const int count = std::min(panel_queries(), end - first);
      kernels.attend({{&queries[first], count, rows.data(), row_count, args_.key_cols, scratch},
                      &visible[first],
                      &sinks[first],
                      args_.value_cols,
                      args_.scale});
    }
  }

  Workers& workers_;
  const LatentKernels& kernels_;
  const LatentAttentionArgs& args_;
  std::vector<std::vector<int>> picks_by_row_;  // for few tokens
};

}  // namespace

void latent_attention(Workers& workers, const LatentKernels& kernels, const LatentAttentionArgs& args) {
  LatentAttention(workers, kernels, args).run();
}

}  // namespace cleave::cpu

#include <cmath>

#include "cpu/indexer_top_k.hpp"
#include "cpu/ops.hpp"

namespace cleave::cpu {
namespace {

// Split-KV: a token's rows are split at multiples of this, whether or not threads share the splits.
constexpr int kSplitRows = 1024;

/// The attention of some queries over one split of their keys.
struct SplitKvPartial {
  std::vector<float> means;  // [queries, value columns]
  std::vector<SoftmaxMass> masses;

  /// Merges the next split in. A query that sees none of it is left bitwise unchanged.
  void append(const SplitKvPartial& next) {
    const std::size_t cols = means.size() / masses.size();
    for (std::size_t query = 0; query < masses.size(); ++query) {
      const SoftmaxMass ours = masses[query];
      const SoftmaxMass theirs = next.masses[query];
      if (theirs.total == 0) continue;
      const float peak = std::fmax(ours.peak, theirs.peak);
      const float kept = ours.total * std::exp(ours.peak - peak);
      const float added = theirs.total * std::exp(theirs.peak - peak);
      const float total = kept + added;
      for (std::size_t at = query * cols; at < (query + 1) * cols; ++at) {
        means[at] = means[at] * (kept / total) + next.means[at] * (added / total);
      }
      masses[query] = {peak, total};
    }
  }
};

/// Some heads of some consecutive tokens, which can all use the rows of the last one.
struct Task {
  const SequenceSpan* sequence;
  int first_token;  // within the span
  int tokens;
  int first_head;
  int heads;
};

/// Finds each token's rows, and spreads its heads and splits over the threads.
class LatentAttention {
 public:
  LatentAttention(Workers& workers, const LatentAttentionArgs& args) : workers_(workers), args_(args) {}

  void run() {
    const std::vector<Task> tasks = plan();
    if (has_few_tokens()) return attend_split_by_split(tasks);
    workers_.run(std::ssize(tasks), [&](int index, Workspace& workspace) {
      const Task& task = tasks[tasks.size() - 1 - index];  // the longest first
      const Rows rows = rows_of(task, &workspace);
      SplitKvPartial whole = attend(task, rows, 0, workspace);
      for (int first = kSplitRows; first < std::ssize(rows); first += kSplitRows) {
        whole.append(attend(task, rows, first, workspace));
      }
      finish(task, whole);
    });
  }

 private:
  int heads() const { return args_.heads.cols / args_.key_cols; }
  bool has_few_tokens() const { return args_.heads.rows < workers_.threads(); }
  int panel_queries() const { return workers_.kernels().panel_outputs; }

  std::vector<Task> plan() const {
    // Where each token sees just one row more than the last, few heads of several tokens fill a panel.
    const bool rows_are_shared =
        !args_.window && !args_.indexer && args_.entries && args_.entries->tokens_per_entry == 1;
    const int max_tokens = rows_are_shared ? std::max(panel_queries() / heads(), 1) : 1;
    const int max_heads = has_few_tokens() ? panel_queries() : heads();
    std::vector<Task> tasks;
    for (const SequenceSpan& sequence : args_.sequences) {
      for (int token = 0; token < sequence.tokens; token += max_tokens) {
        for (int head = 0; head < heads(); head += max_heads) {
          tasks.push_back({&sequence, token, std::min(max_tokens, sequence.tokens - token), head,
                           std::min(max_heads, heads() - head)});
        }
      }
    }
    return tasks;
  }

  /// `workspace` is as for `select_top_k`.
  Rows rows_of(const Task& task, Workspace* workspace) const {
    const SequenceSpan& sequence = *task.sequence;
    const int token = task.first_token + task.tokens - 1;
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
    if (!args_.indexer || entries <= args_.indexer->top_k) {
      append_entries(*args_.entries, sequence.pages, entries, rows);
      return rows;
    }
    std::vector<int> selected = select_top_k(workers_, *args_.indexer, sequence, token, workspace);
    if (selected.empty()) {
      // Any selection would hide the indexer's overflow, so the query becomes NaN, and one entry will do.
      floats(args_.heads, sequence.first_row + token)[0] = NAN;
      selected.push_back(0);
    }
    for (const int index : selected) rows.push_back(args_.entries->entry(sequence, index).data);
    return rows;
  }

  /// For decode: gives every split of every task to a thread of its own.
  void attend_split_by_split(const std::vector<Task>& tasks) {
    std::vector<Rows> rows(tasks.size());
    std::vector<std::pair<int, int>> splits;  // a task and a first row
    for (int task = 0; task < std::ssize(tasks); ++task) {
      // A token's later heads have the rows of its first.
      rows[task] = tasks[task].first_head > 0 ? rows[task - 1] : rows_of(tasks[task], nullptr);
      splits.emplace_back(task, 0);
      for (int first = kSplitRows; first < std::ssize(rows[task]); first += kSplitRows)
        splits.emplace_back(task, first);
    }
    std::vector<SplitKvPartial> partials(splits.size());
    workers_.run(std::ssize(splits), [&](int index, Workspace& workspace) {
      const auto [task, first] = splits[index];
      partials[index] = attend(tasks[task], rows[task], first, workspace);
    });
    for (std::size_t index = 0; const Task& task : tasks) {
      SplitKvPartial& whole = partials[index++];
      while (index < splits.size() && splits[index].second > 0) whole.append(partials[index++]);
      finish(task, whole);
    }
  }

  std::vector<float*> queries_of(const Task& task) const {
    std::vector<float*> queries;
    for (int token = task.first_token; token < task.first_token + task.tokens; ++token) {
      for (std::int64_t head = task.first_head; head < task.first_head + task.heads; ++head) {
        queries.push_back(floats(args_.heads, task.sequence->first_row + token) + head * args_.key_cols);
      }
    }
    return queries;
  }

  /// Attends to the split that begins at `first_row`. A task's only split writes straight to the results.
  SplitKvPartial attend(const Task& task, const Rows& rows, int first_row, Workspace& workspace) const {
    const std::vector<float*> queries = queries_of(task);
    const int rows_left = static_cast<int>(rows.size()) - first_row;
    SplitKvPartial partial{
        std::vector<float>(rows.size() > kSplitRows ? queries.size() * args_.value_cols : 0),
        std::vector<SoftmaxMass>(queries.size())};
    std::vector<float*> results = queries;
    std::vector<int> visible(queries.size());
    std::vector<float> sinks(queries.size(), -INFINITY);
    for (std::int64_t query = 0; query < std::ssize(queries); ++query) {
      if (!partial.means.empty()) results[query] = &partial.means[query * args_.value_cols];
      visible[query] = rows_left - (task.tokens - 1 - query / task.heads);
      if (args_.sinks && first_row == 0)
        sinks[query] = floats(*args_.sinks, 0)[task.first_head + query % task.heads];
    }
    const SharedKeyKernels& kernels = kernels_for(
        workers_.kernels(), args_.window ? args_.window->ring : args_.entries.value_or(CacheTensor{}));
    std::byte* scratch = workspace.reserve(kernels.scratch_bytes(args_.key_cols));
    for (int first = 0, end = static_cast<int>(queries.size()); first < end; first += panel_queries()) {
      const SharedKeys keys{&queries[first],         std::min(panel_queries(), end - first),
                            rows.data() + first_row, std::min(rows_left, kSplitRows),
                            args_.key_cols,          scratch};
      kernels.attend({keys, &visible[first], &sinks[first], args_.value_cols, args_.scale, &results[first],
                      &partial.masses[first]});
    }
    return partial;
  }

  void finish(const Task& task, const SplitKvPartial& whole) const {
    if (whole.means.empty()) return;
    for (const float* mean = whole.means.data(); float* place : queries_of(task)) {
      std::copy_n(mean, args_.value_cols, place);
      mean += args_.value_cols;
    }
  }

  Workers& workers_;
  const LatentAttentionArgs& args_;
};

}  // namespace

void latent_attention(Workers& workers, const LatentAttentionArgs& args) {
  LatentAttention(workers, args).run();
}

}  // namespace cleave::cpu

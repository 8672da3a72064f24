#include "cpu/latent_attention.hpp"

#include <cmath>

#include "cpu/indexer_top_k.hpp"
#include "cpu/split_kv.hpp"

namespace cleave::cpu {
namespace {

// A token's rows are taken in runs of this many, whether or not threads share them.
constexpr int kRunRows = 1024;

/// Some heads of some consecutive tokens, which can all use the rows of the last one.
struct Task {
  const SequenceSpan* sequence;
  int first_token;  // within the span
  int tokens;
  int first_head;
  int heads;
};

class LatentAttention {
 public:
  LatentAttention(Workers& workers, const LatentKernels& kernels, const LatentAttentionArgs& args)
      : workers_(workers), kernels_(kernels), args_(args) {}

  void run() {
    const std::vector<Task> tasks = plan();
    if (has_few_tokens()) return attend_together(tasks);
    workers_.run(std::ssize(tasks), [&](int index, Workspace& workspace) {
      const Task& task = tasks[tasks.size() - 1 - index];  // the longest first
      const Rows rows = rows_of(task, &workspace);
      SplitKvPartial whole = attend(task, rows, 0, workspace);
      for (int first = kRunRows; first < std::ssize(rows); first += kRunRows) {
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
    std::vector<int> picks = select_top_k(workers_, kernels_, *args_.indexer, sequence, token, workspace);
    if (picks.empty()) {
      // Any choice would hide the indexer's overflow, so the query takes it on, and one entry will do.
      floats(args_.heads, sequence.first_row + token)[0] = NAN;
      picks.push_back(0);
    }
    for (const int index : picks) rows.push_back(args_.entries->entry(sequence, index).data);
    return rows;
  }

  /// Gives every run of every task to a thread of its own.
  void attend_together(const std::vector<Task>& tasks) {
    std::vector<Rows> rows(tasks.size());
    std::vector<std::pair<int, int>> runs;  // a task and a first row
    for (int task = 0; task < std::ssize(tasks); ++task) {
      // A token's later heads have the rows of its first.
      rows[task] = tasks[task].first_head > 0 ? rows[task - 1] : rows_of(tasks[task], nullptr);
      runs.emplace_back(task, 0);
      for (int first = kRunRows; first < std::ssize(rows[task]); first += kRunRows)
        runs.emplace_back(task, first);
    }
    std::vector<SplitKvPartial> parts(runs.size());
    workers_.run(std::ssize(runs), [&](int index, Workspace& workspace) {
      const auto [task, first] = runs[index];
      parts[index] = attend(tasks[task], rows[task], first, workspace);
    });
    for (std::size_t index = 0; const Task& task : tasks) {
      SplitKvPartial& whole = parts[index++];
      while (index < runs.size() && runs[index].second > 0) whole.append(parts[index++]);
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

  /// Over the run that begins at `first_row`. The means of a task's only run go straight to their places.
  SplitKvPartial attend(const Task& task, const Rows& rows, int first_row, Workspace& workspace) const {
    const std::vector<float*> queries = queries_of(task);
    const int rows_left = static_cast<int>(rows.size()) - first_row;
    SplitKvPartial part{std::vector<float>(rows.size() > kRunRows ? queries.size() * args_.value_cols : 0),
                        std::vector<SoftmaxMass>(queries.size())};
    std::vector<float*> results = queries;
    std::vector<int> visible(queries.size());
    std::vector<float> sinks(queries.size(), -INFINITY);
    for (std::int64_t query = 0; query < std::ssize(queries); ++query) {
      if (!part.means.empty()) results[query] = &part.means[query * args_.value_cols];
      visible[query] = rows_left - (task.tokens - 1 - query / task.heads);
      if (args_.sinks && first_row == 0)
        sinks[query] = floats(*args_.sinks, 0)[task.first_head + query % task.heads];
    }
    const SharedKeyKernels& kernels =
        kernels_for(kernels_, args_.window ? args_.window->ring : args_.entries.value_or(CacheTensor{}));
    std::byte* scratch = workspace.reserve(kernels.scratch_bytes(args_.key_cols));
    for (int first = 0, end = static_cast<int>(queries.size()); first < end; first += panel_queries()) {
      const SharedKeys keys{&queries[first],         std::min(panel_queries(), end - first),
                            rows.data() + first_row, std::min(rows_left, kRunRows),
                            args_.key_cols,          scratch};
      kernels.attend({keys, &visible[first], &sinks[first], args_.value_cols, args_.scale, &results[first],
                      &part.masses[first]});
    }
    return part;
  }

  void finish(const Task& task, const SplitKvPartial& whole) const {
    if (whole.means.empty()) return;
    for (const float* mean = whole.means.data(); float* place : queries_of(task)) {
      std::copy_n(mean, args_.value_cols, place);
      mean += args_.value_cols;
    }
  }

  Workers& workers_;
  const LatentKernels& kernels_;
  const LatentAttentionArgs& args_;
};

}  // namespace

void latent_attention(Workers& workers, const LatentKernels& kernels, const LatentAttentionArgs& args) {
  LatentAttention(workers, kernels, args).run();
}

}  // namespace cleave::cpu

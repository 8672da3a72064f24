#pragma once

#include <cfloat>

#include "cuda/kernels/values.cuh"

// What the kernels of attention and of the indexer share.
namespace cleave::cuda {

CLEAVE_DEVICE int row_of_entry(const PagedRows& paged, int first_page, int entry) {
  return load(paged.pages + first_page + entry / paged.page_rows) * paged.page_rows + entry % paged.page_rows;
}

CLEAVE_DEVICE float dot(const float* query, Row key, int cols) {
  float sum = 0;
  for (int col = 0; col < cols; col += kQuad) {
    const Quad left = load_quad(query, col, cols);
    const Quad right = load_quad(key, col, cols);
    CLEAVE_UNROLL for (int i = 0; i < kQuad; ++i) sum = fmaf(left.at[i], right.at[i], sum);
  }
  return sum;
}

/// Eight threads share a row that comes into shared memory, and so read 128 bytes together.
constexpr int kThreadsOfRow = 8;

/// Rounds a block's queries into shared memory, with zeros past `count` and `cols`.
template <DType type, int threads, int max_cols, int rows, int stride, typename PlaceOf>
CLEAVE_DEVICE void round_queries(std::uint16_t (&to)[rows][stride], int count, int cols, PlaceOf place_of) {
  constexpr int kRowsAtOnce = threads / kThreadsOfRow;
  constexpr int kStep = kThreadsOfRow * kQuad;
  const int first_col = thread_index() % kThreadsOfRow * kQuad;
  Quad quads[rows / kRowsAtOnce][max_cols / kStep];
  CLEAVE_UNROLL for (int round = 0; round < rows / kRowsAtOnce; ++round) {
    const int row = round * kRowsAtOnce + thread_index() / kThreadsOfRow;
    load_runs(place_of(lesser(row, count - 1)), first_col, kStep, row < count ? cols : 0, quads[round]);
  }
  CLEAVE_UNROLL for (int round = 0; round < rows / kRowsAtOnce; ++round) {
    CLEAVE_UNROLL for (int i = 0; i < max_cols / kStep; ++i) {
      const float* values = quads[round][i].at;
      reinterpret_cast<Vector<std::uint32_t, 2>&>(
          to[round * kRowsAtOnce + thread_index() / kThreadsOfRow][first_col + i * kStep]) = {
          {narrow_pair<type>(values[0], values[1]), narrow_pair<type>(values[2], values[3])}};
    }
  }
}

/// A task's queries, by token and then head, and the keys of all its tokens in one list.
class TaskView {
 public:
  CLEAVE_DEVICE TaskView(const Attend& args, int index)
      : args_(args), task_(load(args.tasks + index)), end_(task_.position + task_.tokens) {
    recent_ = lesser(end_, args.ring_window);
    // Blocks of keys begin at fixed positions, so that a token's sums do not depend on its neighbours.
    constexpr int kLongestBlock = queries_at_once(AttentionKind::narrow);
    first_entry_ = first_entry_at(task_.position) / kLongestBlock * kLongestBlock;
    const int entries = args.entries.pages == nullptr ? 0 : entries_before(end_) - first_entry_;
    const int seen = args.selection.top_k.data != nullptr ? args.selection.count_among(entries) : entries;
    unseen_ = entries - seen;
    keys_ = recent_ + seen;
  }

  CLEAVE_DEVICE int queries() const { return task_.tokens * task_.heads; }
  CLEAVE_DEVICE int head(int query) const { return task_.first_head + query % task_.heads; }
  CLEAVE_DEVICE float* place_in(const Tensor& heads, int query) const {
    return floats_of(heads, task_.row + query / task_.heads) + std::int64_t{head(query)} * args_.key_cols;
  }

  CLEAVE_DEVICE int keys() const { return keys_; }
  CLEAVE_DEVICE int key_col() const { return task_.key_col; }
  // Only a task with neither a ring nor an indexer has several tokens.
  CLEAVE_DEVICE int first_key_seen(int query) const { return first_entry_at(position(query)) - first_entry_; }
  CLEAVE_DEVICE int end_of_keys_seen(int query) const {
    return keys_ - (entries_before(end_) - entries_before(position(query) + 1));
  }

  CLEAVE_DEVICE std::byte* row(int key) const {
    if (key < recent_) {
      const int at = end_ - recent_ + key;
      if (at >= task_.fresh_position) return row_at(args_.fresh, task_.row + at - task_.position).data;
      return row_at(args_.ring, task_.state_slot * args_.ring_rows + at % args_.ring_rows).data;
    }
    const int index = key - recent_;
    const int pool = args_.selection.pool;
    int entry = first_entry_ + unseen_ + index;
    if (unseen_ > 0 && index / pool < args_.selection.top_k.cols) {
      const float kept = load(floats_of(args_.selection.top_k, task_.row) + index / pool);
      entry = static_cast<int>(kept) * pool + index % pool;
    }
    return row_at(args_.entries.rows, row_of_entry(args_.entries, task_.first_page, entry)).data;
  }

 private:
  CLEAVE_DEVICE int position(int query) const { return task_.position + query / task_.heads; }
  CLEAVE_DEVICE int entries_before(int at) const { return at / args_.entries.tokens_per_entry; }
  CLEAVE_DEVICE int first_entry_at(int at) const {
    return args_.entry_window > 0 ? greater(at + 1 - args_.entry_window, 0) : 0;
  }

  const Attend& args_;
  AttentionTask task_;
  int end_, recent_, first_entry_, keys_;
  int unseen_;  // entries that the indexer has left out
};

CLEAVE_DEVICE float* partial_of(const Attend& args, int task, int query, int split) {
  return floats_of(args.partials, (task * args.max_queries + query) * args.kv_splits + split);
}

/// One query's online softmax.
struct Softmax {
  int first_key, end_key;
  float peak = -FLT_MAX;
  float total = 0;  // the threads that share the query each have a part

  /// Returns the factor by which earlier weights shrink.
  CLEAVE_DEVICE float rise_to(float score) {
    const float before = peak;
    peak = fmaxf(peak, score);
    const float rescale = fast_exp(before - peak);
    total *= rescale;
    return rescale;
  }
};

/// A block's split of a task's keys. A prompt's longest tasks come first.
class KvSplit : public TaskView {
 public:
  static int count(const Attend& args) { return args.task_count * args.kv_splits; }

  CLEAVE_DEVICE KvSplit(const Attend& args, int keys_at_once) : TaskView(args, index_of(args)), args_(args) {
    const int size = round_up(ceil_div(keys(), args.kv_splits), keys_at_once);
    first_ = block_index() % args.kv_splits * size;
    end_ = lesser(keys(), first_ + size);
  }

  CLEAVE_DEVICE int first() const { return first_; }
  CLEAVE_DEVICE int end() const { return end_; }

  /// One of a query's threads `leads`, and counts its sink.
  CLEAVE_DEVICE Softmax begin(int query, bool leads) const {
    Softmax softmax{first_key_seen(query), lesser(end_of_keys_seen(query), end_)};
    if (args_.sinks != nullptr && block_index() % args_.kv_splits == 0) {
      softmax.peak = fmaxf(load(args_.sinks + head(query)), softmax.peak);
      softmax.total = leads ? 1 : 0;
    }
    return softmax;
  }

  /// Returns the place for the query's mean.
  CLEAVE_DEVICE float* finish(int query, bool leads, float peak, float total) const {
    if (args_.kv_splits == 1) return place_in(args_.out, query);
    float* const partial = partial_of(args_, index_of(args_), query, block_index() % args_.kv_splits);
    if (leads) store_run(partial, args_.value_cols, args_.value_cols + 2, Vector<float, 2>{{peak, total}});
    return partial;
  }

 private:
  static CLEAVE_DEVICE int index_of(const Attend& args) {
    return args.task_count - 1 - block_index() / args.kv_splits;
  }

  const Attend& args_;
  int first_, end_;
};

}  // namespace cleave::cuda

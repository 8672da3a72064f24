#pragma once

#include "cuda/kernels/attention_task.cuh"

// Flash attention: an online softmax over blocks of keys, so that no score reaches global memory.
namespace cleave::cuda {

/// On tensor cores, with a warp for each 16 queries, which it keeps in registers beside their means. Wide
/// heads would not fit, so four warps then share their columns, and add up their scores in shared memory.
/// A block of keys comes in while the last is used, and where keys are also the values it is read once.
template <AttentionKind own_kind, DType type>
struct AttendKernel : Attend {
  static constexpr bool kIsWide = own_kind == AttentionKind::wide;
  static constexpr int kKeys = queries_at_once(own_kind);
  static constexpr int kSlices = kIsWide ? 4 : 1;
  static constexpr int kWarps = kKeys / 16 * kSlices;
  static constexpr int kThreads = kWarps * kLanes;
  static constexpr int kKeyCols = kIsWide ? kMaxKeyCols : kNarrowCols;
  // A warp's runs of 16 columns.
  static constexpr int kKeyRuns = kKeyCols / 16 / kSlices;
  static constexpr int kValueRuns = (kIsWide ? kMaxValueCols : kNarrowCols) / 16 / kSlices;
  static constexpr int kOwnRows = kKeys * kThreadsOfRow / kThreads;
  int blocks() const { return KvSplit::count(*this); }

  /// Its rows are 16 bytes longer than they need be, to start in different banks.
  using KeyBlock = std::uint16_t[kKeys][(kIsWide ? kMaxKeyCols : 2 * kNarrowCols) + 8];
  using Queries = std::uint32_t[kKeyRuns][4];
  using Scores = float[kKeys / 8][4];
  using Means = float[2 * kValueRuns][4];
  using Places = std::byte* [kOwnRows];

  struct Shared {
    alignas(16) KeyBlock blocks[2];
    Quad scores[kIsWide ? kWarps : 1][kKeys / 8][kLanes];
  };

  static CLEAVE_DEVICE int own_row(int index) { return (index * kThreads + thread_index()) / kThreadsOfRow; }
  static CLEAVE_DEVICE int col_of_run(int run) { return (run * kSlices + warp_index() % kSlices) * 16; }
  static CLEAVE_DEVICE int first_query() { return warp_index() / kSlices * 16; }
  CLEAVE_DEVICE int first_value_col() const { return value_offset > 0 ? round_up(key_cols, 16) : 0; }

  static CLEAVE_DEVICE void find_rows(const KvSplit& task, int first, Places& places) {
    CLEAVE_UNROLL for (int i = 0; i < kOwnRows; ++i) {
      const int key = first + own_row(i);
      places[i] = key >= task.first_key_seen(0) && key < task.end() ? task.row(key) : nullptr;
    }
  }

  /// With zeros up to a whole run, and for a row that is not there.
  static CLEAVE_DEVICE void copy_row(std::byte* row, int first, int cols, std::uint16_t* to) {
    using Piece = Vector<std::uint16_t, 8>;
    const std::uint16_t* from = row != nullptr ? as<std::uint16_t>(row) + first : nullptr;
    const int whole_cols = row != nullptr && is_aligned_for<Piece>(from) ? cols / 8 * 8 : 0;
    int col = thread_index() % kThreadsOfRow * 8;
    CLEAVE_UNROLL_4 for (; col < whole_cols; col += kThreadsOfRow * 8) copy_async(to + col, from + col);
    for (; col < round_up(cols, 16); col += kThreadsOfRow * 8)
      reinterpret_cast<Piece&>(to[col]) = load_run<8>(from, col, row != nullptr ? cols : 0);
  }

  CLEAVE_DEVICE void copy_rows(const KvSplit& task, const Places& places, KeyBlock& block) const {
    CLEAVE_UNROLL for (int i = 0; i < kOwnRows; ++i) {
      copy_row(places[i], task.key_col(), key_cols, block[own_row(i)]);
      if (value_offset > 0)
        copy_row(places[i], task.key_col() + value_offset, value_cols, block[own_row(i)] + first_value_col());
    }
  }

  template <int sure_runs>
  CLEAVE_DEVICE void multiply_keys(const Queries& own, const KeyBlock& block, Scores& scores) const {
    const int lane = lane_index();
    CLEAVE_UNROLL for (int run = 0; run < kKeyRuns; ++run) {
      if (run >= sure_runs && col_of_run(run) >= key_cols) break;
      CLEAVE_UNROLL for (int tile = 0; tile < kKeys / 8; tile += 2) {
        std::uint32_t keys[4];
        load_matrices(keys, &block[(tile + lane / 16) * 8 + lane % 8][col_of_run(run) + lane / 8 % 2 * 8]);
        multiply_add<type>(scores[tile], own[run], keys[0], keys[1]);
        multiply_add<type>(scores[tile + 1], own[run], keys[2], keys[3]);
      }
    }
  }

  static CLEAVE_DEVICE void add_slices(Shared& shared, Scores& scores) {
    CLEAVE_UNROLL for (int tile = 0; tile < kKeys / 8; ++tile)
        shared.scores[warp_index()][tile][lane_index()] = {
        {scores[tile][0], scores[tile][1], scores[tile][2], scores[tile][3]}};
    sync_block();
    CLEAVE_UNROLL for (int index = 0; index < kKeys / 8 * kSlices; ++index) {
      const int slice = index % kSlices;
      const Quad added =
          shared.scores[warp_index() / kSlices * kSlices + slice][index / kSlices][lane_index()];
      CLEAVE_UNROLL for (int i = 0; i < 4; ++i) scores[index / kSlices][i] =
          slice == 0 ? added.at[i] : scores[index / kSlices][i] + added.at[i];
    }
  }

  /// Converts the dots of the keys from `first` on to weights, and rescales the means to match.
  CLEAVE_DEVICE void online_softmax(int first, Scores& scores, Softmax (&softmaxes)[2], Means& means) const {
    CLEAVE_UNROLL for (int half = 0; half < 2; ++half) {
      Softmax& softmax = softmaxes[half];
      float peak = -INFINITY;
      CLEAVE_UNROLL for (int i = 0; i < kKeys / 4; ++i) {
        const int key = first + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
        float& score = scores[i / 2][2 * half + i % 2];
        score = key >= softmax.first_key && key < softmax.end_key ? score * scale : -INFINITY;
        peak = fmaxf(peak, score);
      }
      const float rescale = softmax.rise_to(reduce_lanes<4>(peak, Largest{}));
      CLEAVE_UNROLL for (int i = 0; i < kKeys / 4; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        softmax.total += score = fast_exp(score - softmax.peak);
      }
      CLEAVE_UNROLL for (int i = 0; i < 4 * kValueRuns; ++i) means[i / 2][2 * half + i % 2] *= rescale;
    }
  }

  /// float16 is chosen for its precision, so what rounding takes from a weight is multiplied too.
  template <int sure_runs>
  CLEAVE_DEVICE void add_values(const Scores& scores, const KeyBlock& block, Means& means) const {
    constexpr int kTerms = type == DType::float16 ? 2 : 1;
    std::uint32_t weights[kKeys / 16][kTerms][4];
    CLEAVE_UNROLL for (int index = 0; index < kKeys / 4; ++index) {
      const float* pair = &scores[index / 2][index % 2 * 2];
      const std::uint32_t rounded = weights[index / 4][0][index % 4] = narrow_pair<type>(pair[0], pair[1]);
      if constexpr (kTerms > 1)
        weights[index / 4][1][index % 4] =
            narrow_pair<type>(pair[0] - widen<type>(rounded & 0xFFFF), pair[1] - widen<type>(rounded >> 16));
    }
    CLEAVE_UNROLL for (int run = 0; run < kValueRuns; ++run) {
      if (run >= sure_runs && col_of_run(run) >= value_cols) break;
      CLEAVE_UNROLL for (int step = 0; step < kKeys / 16; ++step) {
        std::uint32_t values[4];
        load_matrices</*is_transposed=*/true>(
            values, &block[step * 16 + lane_index() % 16]
                          [first_value_col() + col_of_run(run) + lane_index() / 16 * 8]);
        CLEAVE_UNROLL for (const auto& term : weights[step]) {
          multiply_add<type>(means[2 * run], term, values[0], values[1]);
          multiply_add<type>(means[2 * run + 1], term, values[2], values[3]);
        }
      }
    }
  }

  CLEAVE_DEVICE void write(const KvSplit& task, const Softmax (&softmaxes)[2], const Means& means) const {
    CLEAVE_UNROLL for (int half = 0; half < 2; ++half) {
      const int query = first_query() + half * 8 + lane_index() / 4;
      const float total = reduce_lanes<4>(softmaxes[half].total, Plus{});
      if (query >= task.queries()) continue;
      const bool leads = lane_index() % 4 == 0 && warp_index() % kSlices == 0;
      float* const place = task.finish(query, leads, softmaxes[half].peak, total);
      const float factor = total > 0 ? 1 / total : 0;
      CLEAVE_UNROLL for (int tile = 0; tile < 2 * kValueRuns; ++tile) {
        store_run(place, col_of_run(tile / 2) + tile % 2 * 8 + lane_index() % 4 * 2, value_cols,
                  Vector<float, 2>{{means[tile][2 * half] * factor, means[tile][2 * half + 1] * factor}});
      }
    }
  }

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    const KvSplit task(*this, kKeys);
    Places places;
    find_rows(task, task.first(), places);
    if (task.first() < task.end()) copy_rows(task, places, shared.blocks[0]);
    find_rows(task, task.first() + kKeys, places);
    const int query = first_query() + lane_index() / 4;
    Softmax softmaxes[2] = {task.begin(query, lane_index() % 4 == 0),
                            task.begin(query + 8, lane_index() % 4 == 0)};

    round_queries<type, kThreads, kKeyCols>(shared.blocks[1], task.queries(), key_cols,
                                            [&](int each) { return task.place_in(queries, each); });
    sync_block();
    const bool has_queries = first_query() < task.queries();
    Queries own;
    CLEAVE_UNROLL for (int run = 0; run < kKeyRuns; ++run) load_matrices(
        own[run],
        &shared.blocks[1][first_query() + lane_index() % 16][col_of_run(run) + lane_index() / 16 * 8]);

    Means means = {};
    for (int first = task.first(), buffer = 0; first < task.end(); first += kKeys, buffer ^= 1) {
      await_copies();
      sync_block();
      if (first + kKeys < task.end()) copy_rows(task, places, shared.blocks[buffer ^ 1]);
      find_rows(task, first + 2 * kKeys, places);
      const auto take_block = [&]<int sure_runs>() {
        Scores scores = {};
        if (has_queries) multiply_keys<sure_runs>(own, shared.blocks[buffer], scores);
        if constexpr (kIsWide) add_slices(shared, scores);
        if (!has_queries) return;
        online_softmax(first, scores, softmaxes, means);
        add_values<sure_runs>(scores, shared.blocks[buffer], means);
      };
      // The usual widths need no branch between their runs, which would keep their loads apart.
      if (value_cols == kValueRuns * kSlices * 16) {
        take_block.template operator()<kValueRuns>();
      } else {
        take_block.template operator()<0>();
      }
    }
    if (has_queries) write(task, softmaxes, means);
  }
};

/// In float32, for a cache of any type. A warp takes a query at a time: a lane for each key, and then for
/// some of the values.
struct ExactAttendKernel : Attend {
  static constexpr int kThreads = 128;
  static constexpr int kWarps = kThreads / kLanes;
  static constexpr int kQuads = kMaxValueCols / kLanes / kQuad;
  int blocks() const { return KvSplit::count(*this); }

  struct Shared {
    Term terms[kWarps][kLanes];
  };

  CLEAVE_DEVICE void attend(const KvSplit& task, int query, Term* terms) const {
    Softmax softmax = task.begin(query, lane_index() == 0);
    Quad means[kQuads] = {};
    for (int first = greater(task.first(), softmax.first_key); first < softmax.end_key; first += kLanes) {
      const int count = lesser(softmax.end_key - first, int{kLanes});
      std::byte* const key =
          task.row(first + lesser(lane_index(), count - 1)) + task.key_col() * size_of(cache_dtype);
      const float score = lane_index() < count
                              ? dot(task.place_in(queries, query), {key, cache_dtype}, key_cols) * scale
                              : -INFINITY;
      const float rescale = softmax.rise_to(reduce_lanes(score, Largest{}));
      const float weight = expf(score - softmax.peak);
      softmax.total += weight;
      terms[lane_index()] = {{key + value_offset * size_of(cache_dtype), cache_dtype}, weight};
      sync_warp();
      CLEAVE_UNROLL for (int i = 0; i < kQuads; ++i) {
        const int col = (i * kLanes + lane_index()) * kQuad;
        means[i] = map(means[i], [=](float mean) { return mean * rescale; });
        for (int k = 0; k < count && col < value_cols; ++k)
          add_scaled(load_quad(terms[k].row, col, value_cols), terms[k].weight, means[i]);
      }
      sync_warp();
    }
    const float total = reduce_lanes(softmax.total, Plus{});
    float* const place = task.finish(query, lane_index() == 0, softmax.peak, total);
    CLEAVE_UNROLL for (int i = 0; i < kQuads; ++i)
        store_run(place, (i * kLanes + lane_index()) * kQuad, value_cols,
                  map(means[i], [=](float mean) { return total > 0 ? mean / total : mean; }));
  }

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    const KvSplit task(*this, kLanes);
    for (int query = warp_index(); query < task.queries(); query += kWarps)
      attend(task, query, shared.terms[warp_index()]);
  }
};

/// Merges the split-KV partials, with a block for each query.
struct MergeKvSplitsKernel : Attend {
  static constexpr int kThreads = kMaxValueCols / kQuad;
  static constexpr int kAtOnce = 16;
  int blocks() const { return kv_splits > 1 ? task_count * max_queries : 0; }

  struct Shared {
    float peaks[kMaxKvSplits], totals[kMaxKvSplits];
  };

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    const int index = block_index() / max_queries;
    const int query = block_index() % max_queries;
    const int col = thread_index() * kQuad;
    const auto load_means = [&](int first, Quad(&means)[kAtOnce]) {
      CLEAVE_UNROLL for (int i = 0; i < kAtOnce; ++i) means[i] =
          first + i < kv_splits && col < value_cols
              ? load(reinterpret_cast<Quad*>(partial_of(*this, index, query, first + i) + col))
              : Quad{};
    };
    Quad means[kAtOnce];
    load_means(0, means);
    if (const int split = thread_index(); split < kv_splits) {
      shared.peaks[split] = load(partial_of(*this, index, query, split) + value_cols);
      shared.totals[split] = load(partial_of(*this, index, query, split) + value_cols + 1);
    }
    const TaskView task(*this, index);
    sync_block();
    if (query >= task.queries() || col >= value_cols) return;
    float peak = -FLT_MAX;
    for (int split = 0; split < kv_splits; ++split) peak = fmaxf(peak, shared.peaks[split]);
    Quad sum{};
    float total = 0;
    for (int first = 0; first < kv_splits; first += kAtOnce) {
      if (first > 0) load_means(first, means);
      CLEAVE_UNROLL for (int i = 0; i < kAtOnce; ++i) {
        const float weight =
            first + i < kv_splits ? fast_exp(shared.peaks[first + i] - peak) * shared.totals[first + i] : 0;
        add_scaled(means[i], weight, sum);
        total += weight;
      }
    }
    store_run(task.place_in(out, query), col, value_cols,
              map(sum, [=](float value) { return value / total; }));
  }
};

}  // namespace cleave::cuda

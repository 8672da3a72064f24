#pragma once

#include "cuda/kernels/key_block.cuh"

// The indexer: a score for each of a token's entries, and then the highest of them.
namespace cleave::cuda {

/// A block for each run of a token's entries.
template <bool is_bfloat16>
struct ScoreEntriesKernel : PickEntries {
  using Shared = KeyBlock<is_bfloat16>;
  static constexpr int kThreads = Shared::kThreads;
  static constexpr int kRunEntries = 512;
  int blocks() const { return scores.rows * ceil_div(scores.cols, kRunEntries); }

  CLEAVE_DEVICE void operator()(Shared& block) const {
    const int runs = ceil_div(scores.cols, kRunEntries);
    const PickTask task = load(tasks + block_index() / runs);
    float* own_scores = floats_of(scores, block_index() / runs);
    const int start = block_index() % runs * kRunEntries;
    const int end = lesser(start + kRunEntries, task.entries);
    const int cols = keys.rows.cols;
    for (int first_head = 0; first_head < weights.cols && start < end; first_head += kTaskQueries) {
      const int heads = lesser(weights.cols - first_head, int{kTaskQueries});
      block.load_queries(heads, cols, [&](int head) {
        return floats_of(queries, task.row) + std::int64_t{first_head + head} * cols;
      });
      for (int first = start; first < end; first += kKeysAtOnce) {
        block.choose_rows(end - first, [&](int key) { return entry_of(keys, task.first_page, first + key); });
        block.multiply_keys(keys.rows.dtype, 0, cols);
        const int key = thread_index();
        if (key >= kKeysAtOnce || first + key >= end) continue;
        float score = first_head == 0 ? 0 : load(own_scores + first + key);
        for (int head = 0; head < heads; ++head) {
          const float dot = block.dots.at[head][key];
          score += load(floats_of(weights, task.row) + first_head + head) * keep_overflow(dot, fmaxf(dot, 0));
        }
        store(own_scores + first + key, score);
        // Any choice would hide an overflow, so the token's query takes it on.
        const bool is_finite = fabsf(score) < INFINITY;
        if (!is_finite) store<float>(floats_of(attention_queries, task.row), NAN);
      }
    }
  }
};

/// A block for each token. It finds the lowest score to keep a byte at a time, and lists the picks in order.
struct KeepHighestKernel : PickEntries {
  static constexpr int kThreads = 256;  // one for each value of a byte
  static constexpr int kWarps = kThreads / kLanes;
  int blocks() const { return scores.rows; }

  struct Tally {
    int above, ties;
  };

  struct Shared {
    int counts[kThreads];
    Tally of_warp[kWarps];
  };

  struct Cut {
    unsigned rank;
    int ties;  // that are kept
  };

  /// Orders as the scores do, and has a place for NaN too.
  CLEAVE_DEVICE unsigned rank_of(int entry) const {
    const unsigned bits = bits_of_float(load(floats_of(scores, block_index()) + entry));
    return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
  }

  CLEAVE_DEVICE Cut find_cut(Shared& shared, int entries) const {
    Cut cut{0, top_k};
    for (int shift = 24; shift >= 0; shift -= 8) {
      shared.counts[thread_index()] = 0;
      sync_block();
      for (int entry = thread_index(); entry < entries; entry += kThreads) {
        const unsigned rest = (rank_of(entry) ^ cut.rank) >> shift;
        if (rest < kThreads) increment_atomically(shared.counts[rest]);
      }
      sync_block();
      unsigned byte = kThreads - 1;
      while (shared.counts[byte] < cut.ties) cut.ties -= shared.counts[byte--];
      cut.rank |= byte << shift;
      sync_block();
    }
    return cut;
  }

  /// Calls `keep(entry, place)` for the picks among a warp's entries, and counts on from `tally`.
  template <typename Keep>
  CLEAVE_DEVICE Tally sweep(int entries, Cut cut, Tally tally, Keep keep) const {
    const int share = round_up(ceil_div(entries, kWarps), kLanes);
    const unsigned earlier_lanes = (1U << lane_index()) - 1;
    for (int first = warp_index() * share; first < lesser((warp_index() + 1) * share, entries);
         first += kLanes) {
      const int entry = first + lane_index();
      const bool is_above = entry < entries && rank_of(entry) > cut.rank;
      const bool is_tie = entry < entries && rank_of(entry) == cut.rank;
      const unsigned above = ballot(is_above);
      const unsigned ties = ballot(is_tie);
      const int ties_before = tally.ties + count_ones(ties & earlier_lanes);
      if (is_above || (is_tie && ties_before < cut.ties))
        keep(entry, tally.above + count_ones(above & earlier_lanes) + lesser(ties_before, cut.ties));
      tally = {tally.above + count_ones(above), tally.ties + count_ones(ties)};
    }
    return tally;
  }

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    const PickTask task = load(tasks + block_index());
    const Cut cut = find_cut(shared, task.entries);
    const Tally own = sweep(task.entries, cut, {}, [](int /*entry*/, int /*place*/) {});
    if (lane_index() == 0) shared.of_warp[warp_index()] = own;
    sync_block();
    Tally before{};
    for (int warp = 0; warp < warp_index(); ++warp)
      before = {before.above + shared.of_warp[warp].above, before.ties + shared.of_warp[warp].ties};
    sweep(task.entries, cut, before,
          [&](int entry, int place) { store(picks + std::int64_t{task.row} * top_k + place, entry); });
  }
};

}  // namespace cleave::cuda

#pragma once

#include "cuda/kernels/attention_task.cuh"

// The indexer: a score for each of a token's entries, and then the highest of them.
namespace cleave::cuda {

/// A block's run of one token's entries.
struct EntryRun {
  static int count(const SelectTopK& args) {
    return args.scores.rows * ceil_div(args.scores.cols, args.block_entries);
  }

  CLEAVE_DEVICE explicit EntryRun(const SelectTopK& args) {
    const int runs = ceil_div(args.scores.cols, args.block_entries);
    task = load(args.tasks + block_index() / runs);
    scores = floats_of(args.scores, block_index() / runs);
    first = block_index() % runs * args.block_entries;
    end = lesser(first + args.block_entries, task.entries);
  }

  /// Entries past the last one repeat it.
  CLEAVE_DEVICE Row key(const SelectTopK& args, int entry) const {
    return row_at(args.keys.rows, row_of_entry(args.keys, task.first_page, lesser(entry, end - 1)));
  }

  CLEAVE_DEVICE void write(const SelectTopK& args, int entry, float score) const {
    store(scores + entry, score);
    // Any selection would hide an overflow, so the token's query becomes NaN.
    const bool is_finite = fabsf(score) < INFINITY;
    if (!is_finite) store<float>(floats_of(args.attention_queries, task.row), NAN);
  }

  TopKTask task;
  float* scores;
  int first, end;
};

CLEAVE_DEVICE float add_head(float score, float weight, float dot) {
  return fmaf(weight, keep_overflow(dot, fmaxf(dot, 0)), score);
}

/// On tensor cores. A warp holds 32 keys in registers, as the MMA's left side, and all heads' queries pass
/// by. A lane's 16 bytes of a key meet the same columns of a query, whatever their place in the sum.
template <DType type>
struct ScoreEntriesKernel : SelectTopK {
  static constexpr int kThreads = 128;
  static constexpr int kResidentBlocks = 3;
  static constexpr int kLaneKeys = kEntriesAtOnce / kThreads * 4;
  static constexpr int kPieces = kMaxIndexCols / 32;
  using Piece = Vector<std::uint32_t, 4>;
  int blocks() const { return EntryRun::count(*this); }

  struct Shared {
    alignas(16) std::uint16_t queries[kMaxIndexHeads][kMaxIndexCols + 32];  // neighbours in different banks
    float weights[kMaxIndexHeads];
  };

  CLEAVE_DEVICE void load_keys(const EntryRun& run, int first, Piece (&own)[kLaneKeys][kPieces]) const {
    std::byte* rows[kLaneKeys];
    CLEAVE_UNROLL for (int i = 0; i < kLaneKeys; ++i) rows[i] = run.key(*this, first + i * 8).data;
    CLEAVE_UNROLL for (int i = 0; i < kLaneKeys * kPieces; ++i) {
      const int piece = i % kPieces * 4 + lane_index() % 4;
      own[i / kPieces][i % kPieces] =
          piece * 8 < keys.rows.cols ? load(as<Piece>(rows[i / kPieces]) + piece) : Piece{};
    }
  }

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    const EntryRun run(*this);
    if (run.first >= run.end) return;
    const int cols = keys.rows.cols;
    if (const int head = thread_index(); head < kMaxIndexHeads)
      shared.weights[head] = head < weights.cols ? load(floats_of(weights, run.task.row) + head) : 0;
    round_queries<type, kThreads, kMaxIndexCols>(shared.queries, weights.cols, cols, [&](int head) {
      return floats_of(queries, run.task.row) + std::int64_t{head} * cols;
    });
    sync_block();

    for (int start = run.first + warp_index() * kLanes; start < run.end; start += kEntriesAtOnce) {
      const int first = start + lane_index() / 4;
      Piece own[kLaneKeys][kPieces];
      load_keys(run, first, own);
      float sums[kLaneKeys] = {};
      for (int head = 0; head < weights.cols; head += 8) {
        float dots[kLaneKeys / 2][4] = {};
        CLEAVE_UNROLL for (int piece = 0; piece < kPieces; ++piece) {
          const Piece query = reinterpret_cast<const Piece*>(
              shared.queries[head + lane_index() / 4])[piece * 4 + lane_index() % 4];
          CLEAVE_UNROLL for (int index = 0; index < kLaneKeys; ++index) {
            const int pair = index / (kLaneKeys / 2) * 2;
            const int tile = index % (kLaneKeys / 2);
            const int key = 2 * tile;
            const Piece& upper = own[key][piece];
            const Piece& lower = own[key + 1][piece];
            multiply_add<type>(dots[tile],
                               {upper.at[pair], lower.at[pair], upper.at[pair + 1], lower.at[pair + 1]},
                               query.at[pair], query.at[pair + 1]);
          }
        }
        CLEAVE_UNROLL for (int i = 0; i < 2 * kLaneKeys; ++i) sums[i / 2] =
            add_head(sums[i / 2], shared.weights[head + lane_index() % 4 * 2 + i % 2], dots[i / 4][i % 4]);
      }
      const float score = sum_each<kLaneKeys, 4>(sums);
      if (const int entry = first + lane_index() % 4 * 8; entry < run.end) run.write(*this, entry, score);
    }
  }
};

/// In float32, for any shape and type, with a thread for each entry.
struct ExactScoreEntriesKernel : SelectTopK {
  static constexpr int kThreads = kEntriesAtOnce;
  using Shared = NoSharedMemory;
  int blocks() const { return EntryRun::count(*this); }

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    const EntryRun run(*this);
    const int cols = keys.rows.cols;
    for (int entry = run.first + thread_index(); entry < run.end; entry += kThreads) {
      const Row key = run.key(*this, entry);
      float score = 0;
      for (int head = 0; head < weights.cols; ++head) {
        score = add_head(score, load(floats_of(weights, run.task.row) + head),
                         dot(floats_of(queries, run.task.row) + std::int64_t{head} * cols, key, cols));
      }
      run.write(*this, entry, score);
    }
  }
};

/// A block for each token. A radix select finds the lowest score to keep, a byte at a time. Each thread has a
/// run of the entries, so the top-k comes out in ascending order.
struct KeepHighestKernel : SelectTopK {
  static constexpr int kThreads = 512;
  static constexpr int kBytes = 4;
  static constexpr int kLaneCounts = 256 / kLanes;
  int blocks() const { return scores.rows; }

  struct Shared {
    int counts[kBytes][256];
    BlockScan<kThreads> scan;
  };

  struct Cut {
    unsigned rank;
    int ties;  // that are kept
  };

  /// Calls `visit(entry, rank)` for every `step`th quad of entries.
  template <typename Visit>
  CLEAVE_DEVICE void for_each_entry(int first, int end, int step, Visit visit) const {
    for (; first < end; first += 2 * step) {
      Quad quads[2];
      load_runs(floats_of(scores, block_index()), first, step, round_up(end, kQuad), quads);
      CLEAVE_UNROLL for (int i = 0; i < 2 * kQuad; ++i) {
        if (const int entry = first + i / kQuad * step + i % kQuad; entry < end)
          visit(entry, rank_of(quads[i / kQuad].at[i % kQuad]));
      }
    }
  }

  /// Every warp finds the byte for itself, which saves a barrier. A lane has eight, from the highest down.
  static CLEAVE_DEVICE Cut narrow_down(const int* counts, Cut cut, int shift) {
    const int top = 255 - lane_index() * kLaneCounts;
    int own = 0;
    CLEAVE_UNROLL for (int i = 0; i < kLaneCounts; ++i) own += counts[top - i];
    int ties = cut.ties - scan_lanes(own).before;
    unsigned found = 0;
    CLEAVE_UNROLL for (int i = 0; i < kLaneCounts; ++i) {
      if (ties > 0 && ties <= counts[top - i]) found = ties << 8 | (top - i);
      ties -= counts[top - i];
    }
    found = largest_in_warp(found);
    return {cut.rank | (found & 0xFF) << shift, static_cast<int>(found >> 8)};
  }

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    const TopKTask task = load(tasks + block_index());
    for (int index = thread_index(); index < kBytes * 256; index += kThreads)
      shared.counts[index / 256][index % 256] = 0;
    sync_block();
    Cut cut{0, top_k.cols};
    for (int byte = kBytes - 1; byte >= 0; --byte) {
      for_each_entry(thread_index() * kQuad, task.entries, kThreads * kQuad,
                     [&](int /*entry*/, unsigned rank) {
                       if (const unsigned rest = (rank ^ cut.rank) >> 8 * byte; rest < 256)
                         increment_atomically(shared.counts[byte][rest]);
                     });
      sync_block();
      cut = narrow_down(shared.counts[byte], cut, 8 * byte);
    }

    // Ties count in the upper half, and the entries above the cut in the lower.
    const int share = round_up(ceil_div(task.entries, kThreads), kQuad);
    const int end = lesser((thread_index() + 1) * share, task.entries);
    const auto tally_of = [&](unsigned rank) {
      return rank == cut.rank ? std::int64_t{1} << 32 : rank > cut.rank ? 1 : 0;
    };
    std::int64_t tally = 0;
    for_each_entry(thread_index() * share, end, kQuad,
                   [&](int /*entry*/, unsigned rank) { tally += tally_of(rank); });
    tally = shared.scan(tally).before;
    for_each_entry(thread_index() * share, end, kQuad, [&](int entry, unsigned rank) {
      const auto ties = static_cast<int>(tally >> 32);
      if (rank > cut.rank || (rank == cut.rank && ties < cut.ties)) {
        store(floats_of(top_k, task.row) + static_cast<int>(tally) + lesser(ties, cut.ties),
              static_cast<float>(entry));
      }
      tally += tally_of(rank);
    });
  }
};

}  // namespace cleave::cuda

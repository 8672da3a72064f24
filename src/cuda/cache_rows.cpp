#include "cuda/cache_rows.hpp"

#include <algorithm>

#include "cuda/attention.hpp"

namespace cleave::cuda {
namespace {

/// The tasks of one launch. Closing entries go to the cache if there is a `finish`, and else to `args.out`.
struct PoolTasks {
  std::vector<PoolTask> tasks;
  std::vector<float> angles;

  void run(Queue& queue, const GatedPoolArgs& args, const CompressArgs* finish) const {
    if (tasks.empty()) return;
    GatedPool launch{args.values,
                     args.gates,
                     args.gate_bias,
                     args.out.cols,
                     args.open.rows.stride_bytes,
                     queue.send(tasks),
                     static_cast<int>(tasks.size())};
    if (finish != nullptr) {
      launch.norm_weight = reinterpret_cast<const float*>(finish->norm_weight.data);
      launch.epsilon = finish->epsilon;
      launch.angles = queue.send(angles);
      launch.angle_cols = finish->angle_rows.cols;
    }
    queue.run(launch);
  }
};

void gated_pool(Queue& queue, const GatedPoolArgs& args, const CompressArgs* finish) {
  const int run_tokens = args.gate_bias.rows;
  const int open_entries = args.values.cols / args.out.cols;
  const std::size_t angle_cols = finish != nullptr ? finish->angle_rows.cols : 0;
  // An entry that stays open may reuse the state that a closing one has still to read, so it waits for a
  // second launch. A single token cannot cause that, so decode has one launch, whichever entries close.
  PoolTasks first_launch;
  PoolTasks second_launch;
  for (int closed = 0; const SequenceSpan& sequence : args.sequences) {
    for (int entry = sequence.first_position / run_tokens;; ++entry) {
      const int start = std::max(entry + 1 - open_entries, 0) * run_tokens;
      const int first = std::max(start, sequence.first_position);
      const int end = std::min((entry + 1) * run_tokens, sequence.end_position());
      if (first >= end) break;
      const bool closes = end == (entry + 1) * run_tokens;
      auto& [tasks, angles] = closes || sequence.tokens == 1 ? first_launch : second_launch;
      tasks.push_back(
          {sequence.first_row + first - sequence.first_position, first, end - first, entry, start < first,
           args.open.block(sequence.state_slot).row(entry % open_entries * GatedPoolArgs::kStateRows)});
      angles.resize(tasks.size() * angle_cols);
      if (!closes) continue;
      tasks.back().out =
          finish != nullptr ? row_at(finish->entries.entry(sequence, entry), 0) : row_at(args.out, closed);
      if (finish != nullptr)
        std::ranges::copy(finish->angles.subspan(closed * angle_cols, angle_cols),
                          std::span(angles).last(angle_cols).begin());
      ++closed;
    }
  }
  first_launch.run(queue, args, finish);
  second_launch.run(queue, args, finish);
}

}  // namespace

void store_kv(Queue& queue, Tensor keys, Tensor values, const PagedKv& cache) {
  const CacheTensor cached = rows_of(cache);
  std::vector<Move> moves;
  for (const SequenceSpan& sequence : cache.sequences) {
    for (int token = 0; token < sequence.tokens; ++token) {
      const Tensor place = cached.entry(sequence, sequence.first_position + token);
      moves.push_back({row_at(keys, sequence.first_row + token), row_at(place, 0)});
      moves.push_back(
          {row_at(values, sequence.first_row + token), row_at(place.slice_cols(keys.cols, values.cols), 0)});
    }
  }
  queue.move_rows(moves, keys.cols);
}

void store_entries(Queue& queue, Tensor rows, const CacheTensor& cached,
                   std::span<const SequenceSpan> sequences) {
  std::vector<Move> moves;
  for (int row = 0; const SequenceSpan& sequence : sequences) {
    const int end = cached.entries_before(sequence.end_position());
    for (int entry = cached.entries_before(sequence.first_position); entry < end; ++entry)
      moves.push_back({row_at(rows, row++), row_at(cached.entry(sequence, entry), 0)});
  }
  queue.move_rows(moves, rows.cols);
}

void store_recent(Queue& queue, const RecentRows& recent, std::span<const SequenceSpan> sequences) {
  std::vector<Move> moves;
  for (const SequenceSpan& sequence : sequences) {
    for (int token = std::max(sequence.tokens - recent.ring.block_rows, 0); token < sequence.tokens;
         ++token) {
      moves.push_back({row_at(recent.fresh, sequence.first_row + token),
                       row_at(recent.ring.recent(sequence, sequence.first_position + token), 0)});
    }
  }
  queue.move_rows(moves, recent.fresh.cols);
}

void gated_pool(Queue& queue, const GatedPoolArgs& args) { gated_pool(queue, args, nullptr); }
void compress(Queue& queue, const CompressArgs& args) { gated_pool(queue, args.pool, &args); }

}  // namespace cleave::cuda

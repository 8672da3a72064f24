#include "cpu/indexer_top_k.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <utility>

#include "cpu/ops.hpp"

namespace cleave::cpu {
namespace {

constexpr int kUnitEntries = 64;

/// A sort key: the highest score first, and the earlier of two equal ones.
std::uint64_t rank_of(float score, int index) {
  const auto bits = std::bit_cast<std::uint32_t>(score);
  const std::uint32_t ordered = std::signbit(score) ? ~bits : bits | 0x80000000;
  return std::uint64_t{~ordered} << 32 | static_cast<std::uint32_t>(index);
}

/// Keeps the `count` best of a stream of ranks, in the order in which they came.
class BestRanks {
 public:
  explicit BestRanks(int count) : count_(count) { kept_.reserve(2L * count); }

  /// Few beat the worst one kept, so the candidates are seldom cut back.
  void add(std::uint64_t rank) {
    if (rank >= worst_) return;
    kept_.push_back(rank);
    if (std::ssize(kept_) == 2L * count_) cut_back();
  }

  std::vector<std::uint64_t> take() {
    if (std::ssize(kept_) > count_) cut_back();
    return std::move(kept_);
  }

 private:
  void cut_back() {
    std::vector<std::uint64_t> ordered = kept_;
    std::ranges::nth_element(ordered, ordered.begin() + count_ - 1);
    worst_ = ordered[count_ - 1];
    // Without a branch, as half of them stay.
    for (std::size_t end = 0; const std::uint64_t rank : kept_) {
      kept_[end] = rank;
      end += rank <= worst_ ? 1 : 0;
    }
    kept_.resize(count_);
  }

  int count_;
  std::uint64_t worst_ = UINT64_MAX;
  std::vector<std::uint64_t> kept_;
};

/// A token that has more entries than the top k.
struct Chooser {
  const SequenceSpan* sequence;
  int row;
  int entries;
};

std::vector<float> score_entries(const KernelTable& kernels, const IndexerTopK& indexer, const Chooser& token,
                                 int first, int end, Workspace& workspace) {
  const SharedKeyKernels& scorer = kernels_for(kernels, indexer.keys);
  const int cols = indexer.keys.rows.cols;
  const int heads = indexer.weights.cols;
  std::vector<float*> queries(heads);
  for (std::int64_t head = 0; float*& query : queries)
    query = floats(indexer.queries, token.row) + head++ * cols;
  Rows keys;
  append_entries(indexer.keys, token.sequence->pages, first, end, keys);
  std::byte* scratch = workspace.reserve(scorer.scratch_bytes(cols));
  std::vector<float> scores(end - first);
  for (int head = 0; head < heads; head += kernels.panel_outputs) {
    scorer.score({&queries[head], std::min(kernels.panel_outputs, heads - head), keys.data(), end - first,
                  cols, scratch},
                 floats(indexer.weights, token.row) + head, scores.data());
  }
  return scores;
}

}  // namespace

void append_entries(const CacheTensor& cache, std::span<const int> pages, int first, int end, Rows& rows) {
  rows.reserve(rows.size() + std::max(end - first, 0));
  while (first < end) {
    const Tensor page = cache.block(pages[first / cache.block_rows]);
    for (int row = first % cache.block_rows; row < page.rows && first < end; ++row, ++first)
      rows.push_back(page.row(row));
  }
}

// A token's top k are among those of its pieces.
void select_top_k(Workers& workers, const IndexerTopK& indexer) {
  const int top_k = indexer.top_k.cols;
  std::vector<Chooser> tokens;
  std::vector<Reduction> reductions;
  for (const SequenceSpan& sequence : indexer.sequences) {
    for (int token = sequence.tokens - 1; token >= 0; --token) {
      const int entries = indexer.keys.entries_before(sequence.first_position + token + 1);
      if (entries <= top_k) break;
      tokens.push_back({&sequence, sequence.first_row + token, entries});
      reductions.push_back({0, ceil_div(entries, kUnitEntries), 1});
    }
  }
  const ReductionPlan plan = workers.plan_reductions(reductions);
  std::vector<std::vector<std::uint64_t>> candidates(plan.pieces.size());  // none after an overflow

  const auto score_piece = [&](int index, Workspace& workspace) {
    const Piece& piece = plan.pieces[index];
    const int first = piece.first_unit * kUnitEntries;
    const int end = std::min(piece.end_unit * kUnitEntries, tokens[piece.item].entries);
    const std::vector<float> scores =
        score_entries(workers.kernels(), indexer, tokens[piece.item], first, end, workspace);
    if (!std::isfinite(workers.kernels().largest_magnitude(scores.data(), end - first))) return;
    BestRanks best(top_k);
    for (int entry = first; const float score : scores) best.add(rank_of(score, entry++));
    candidates[index] = best.take();
  };
  const auto merge = [&](int left, int right) {
    const bool has_overflowed = candidates[left].empty() || candidates[right].empty();
    BestRanks best(top_k);
    for (const int piece : {left, right}) {
      for (const std::uint64_t rank : std::exchange(candidates[piece], {})) best.add(rank);
    }
    if (!has_overflowed) candidates[left] = best.take();
  };
  const auto finish = [&](int index) {
    const std::vector<std::uint64_t> ranks = std::move(candidates[index]);
    const int row = tokens[plan.pieces[index].item].row;
    float* const kept = floats(indexer.top_k, row);
    std::ranges::transform(ranks, kept,
                           [](std::uint64_t rank) { return static_cast<float>(static_cast<int>(rank)); });
    if (!ranks.empty()) return;
    std::iota(kept, kept + top_k, 0.0F);
    floats(indexer.attention_queries, row)[0] = NAN;
  };
  workers.map_reduce("indexer", plan, score_piece, merge, finish);
}

}  // namespace cleave::cpu

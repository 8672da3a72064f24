#include "cpu/indexer_top_k.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace cleave::cpu {
namespace {

constexpr int kEntriesPerTask = 1024;

/// A sort key: the highest score first, and the earlier of two equal ones.
std::uint64_t rank_of(float score, int index) {
  const auto bits = std::bit_cast<std::uint32_t>(score);
  const std::uint32_t ordered = std::signbit(score) ? ~bits : bits | 0x80000000;
  return std::uint64_t{~ordered} << 32 | static_cast<std::uint32_t>(index);
}

/// In ascending order.
std::vector<int> indices_of_highest(const std::vector<float>& scores, int count) {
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

}  // namespace

void append_entries(const CacheTensor& cache, std::span<const int> pages, int count, Rows& rows) {
  rows.reserve(rows.size() + count);
  for (int first = 0; first < count; first += cache.block_rows) {
    const Tensor page = cache.block(pages[first / cache.block_rows]);
    for (int row = 0; row < std::min(page.rows, count - first); ++row) rows.push_back(page.row(row));
  }
}

std::vector<int> select_top_k(Workers& workers, const IndexerTopK& indexer, const SequenceSpan& sequence,
                              int token, Workspace* workspace) {
  const SharedKeyKernels& scorer = kernels_for(workers.kernels(), indexer.keys);
  const int row = sequence.first_row + token;
  const int cols = indexer.keys.rows.cols;
  const int heads = indexer.weights.cols;
  const int panel_heads = workers.kernels().panel_outputs;
  std::vector<float*> queries(heads);
  for (std::int64_t head = 0; float*& query : queries) query = floats(indexer.queries, row) + head++ * cols;

  const int entries = indexer.keys.entries_before(sequence.first_position + token + 1);
  std::vector<float> scores(entries);
  // `first` begins a page.
  const auto score = [&](int first, int count, Workspace& own) {
    std::byte* scratch = own.reserve(scorer.scratch_bytes(cols));
    Rows keys;
    append_entries(indexer.keys, sequence.pages.subspan(first / indexer.keys.block_rows), count, keys);
    for (int head = 0; head < heads; head += panel_heads) {
      scorer.score({&queries[head], std::min(panel_heads, heads - head), keys.data(), count, cols, scratch},
                   floats(indexer.weights, row) + head, &scores[first]);
    }
  };
  if (workspace != nullptr) {
    score(0, entries, *workspace);
  } else {
    const int part_size = round_up(kEntriesPerTask, indexer.keys.block_rows);
    workers.run(ceil_div(entries, part_size), [&](int part, Workspace& own) {
      score(part * part_size, std::min(part_size, entries - part * part_size), own);
    });
  }
  if (!std::isfinite(workers.kernels().largest_magnitude(scores.data(), entries))) return {};
  return indices_of_highest(scores, indexer.top_k);
}

}  // namespace cleave::cpu

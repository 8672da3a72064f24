#include "layers/micro_batch.hpp"

#include <algorithm>

namespace cleave::layers {

void MicroBatch::clear() {
  tokens.clear();
  sequences.clear();
  output_counts.clear();
  histories.clear();
  snapshots.clear();
  replay_log.clear();
  gathers.clear();
}

void MicroBatch::append(std::span<const TokenId> ids, int first_position, const cache::SequenceBlocks& blocks,
                        int outputs, std::vector<TokenId> history) {
  sequences.push_back(
      {rows(), static_cast<int>(ids.size()), first_position, blocks.pages, blocks.state_slot.value_or(0)});
  tokens.insert(tokens.end(), ids.begin(), ids.end());
  output_counts.push_back(outputs);
  histories.push_back(std::move(history));
  snapshots.insert(snapshots.end(), blocks.snapshots.begin(), blocks.snapshots.end());
}

std::vector<SequenceSpan> MicroBatch::spans_of(int first_row, int count) const {
  std::vector<SequenceSpan> spans;
  for (const SequenceSpan& span : sequences) {
    const int first = std::max(span.first_row, first_row);
    const int end = std::min(span.first_row + span.tokens, first_row + count);
    if (first >= end) continue;
    spans.push_back(
        {first, end - first, span.first_position + first - span.first_row, span.pages, span.state_slot});
  }
  return spans;
}

int MicroBatch::end_position_from(int first_row) const {
  int end = 0;
  for (const SequenceSpan& span : spans_of(first_row, rows())) end = std::max(end, span.end_position());
  return end;
}

std::vector<SequenceSpan> MicroBatch::spans_before_outputs() const {
  std::vector<SequenceSpan> spans = sequences;
  for (std::size_t i = 0; i < spans.size(); ++i) spans[i].tokens -= output_counts[i];
  return spans;
}

void MicroBatch::keep_only_outputs(Device& device) {
  std::vector<int> kept;
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    SequenceSpan& span = sequences[i];
    const int end_row = span.first_row + span.tokens;
    span = {static_cast<int>(kept.size()), output_counts[i], span.end_position() - output_counts[i],
            span.pages, span.state_slot};
    for (int row = end_row - output_counts[i]; row < end_row; ++row) {
      tokens[kept.size()] = tokens[row];
      kept.push_back(row);
    }
  }
  tokens.resize(kept.size());
  keep_rows(device, kept);
}

void MicroBatch::keep_rows(Device& device, const std::vector<int>& kept) {
  if (std::ssize(kept) == normed.rows) return;
  for (Scratch* matrix : {&angles, &top_k, &projected, &normed, &residual, &hc_coefficients, &taps}) {
    if (matrix->cols == 0) continue;
    device.gather(*matrix, kept, update.reshape(device, static_cast<int>(kept.size()), matrix->cols));
    device.copy(update, matrix->reshape(device, update.rows, update.cols));
  }
}

std::vector<RowBlock> cut_into_blocks(std::span<const SequenceSpan> sequences,
                                      std::span<const cache::StateSnapshot> snapshots, int max_rows) {
  std::vector<RowBlock> blocks;
  for (SequenceSpan rest : sequences) {
    for (bool is_cut = false; rest.tokens > 0; is_cut = true) {
      if (blocks.empty() || is_cut || blocks.back().rows == max_rows ||
          blocks.back().first_row + blocks.back().rows != rest.first_row) {
        blocks.push_back({rest.first_row});
      }
      RowBlock& block = blocks.back();
      SequenceSpan piece{block.rows, std::min(rest.tokens, max_rows - block.rows), rest.first_position,
                         rest.pages, rest.state_slot};
      const auto due = std::ranges::find_if(snapshots, [&](const cache::StateSnapshot& snapshot) {
        return snapshot.from == piece.state_slot && snapshot.position > piece.first_position &&
               snapshot.position <= piece.end_position();
      });
      if (due != snapshots.end()) {
        piece.tokens = due->position - piece.first_position;
        block.snapshots.push_back(*due);
      }
      block.sequences.push_back(piece);
      block.rows += piece.tokens;
      rest = {rest.first_row + piece.tokens, rest.tokens - piece.tokens, piece.end_position(), rest.pages,
              rest.state_slot};
    }
  }
  return blocks;
}

}  // namespace cleave::layers

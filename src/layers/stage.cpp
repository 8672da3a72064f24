#include "layers/stage.hpp"

#include <algorithm>

namespace cleave {

void Stage::clear() {
  tokens.clear();
  sequences.clear();
  wanted.clear();
  snapshots.clear();
}

void Stage::append(std::span<const TokenId> ids, int first_position, const Lease& lease, int outputs) {
  sequences.push_back(
      {rows(), static_cast<int>(ids.size()), first_position, lease.pages, lease.tail.value_or(0)});
  tokens.insert(tokens.end(), ids.begin(), ids.end());
  wanted.push_back(outputs);
  snapshots.insert(snapshots.end(), lease.snapshots.begin(), lease.snapshots.end());
}

std::vector<SequenceSpan> Stage::context() const {
  std::vector<SequenceSpan> spans = sequences;
  for (std::size_t i = 0; i < spans.size(); ++i) spans[i].tokens -= wanted[i];
  return spans;
}

void Stage::keep_only_outputs(Device& device) {
  std::vector<int> kept;
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    SequenceSpan& span = sequences[i];
    const int end_row = span.first_row + span.tokens;
    span = {static_cast<int>(kept.size()), wanted[i], span.end_position() - wanted[i], span.pages, span.tail};
    for (int row = end_row - wanted[i]; row < end_row; ++row) {
      tokens[kept.size()] = tokens[row];
      kept.push_back(row);
    }
  }
  tokens.resize(kept.size());
  for (Scratch* matrix : {&residual, &angles}) {
    const int cols = matrix->cols;
    device.gather(*matrix, kept, update.reshape(device, rows(), cols));
    device.copy(update, matrix->reshape(device, rows(), cols));
  }
}

std::vector<RowBlock> cut_into_blocks(std::span<const SequenceSpan> sequences,
                                      std::span<const Snapshot> snapshots, int most_rows) {
  std::vector<RowBlock> blocks;
  for (SequenceSpan rest : sequences) {
    for (bool is_cut = false; rest.tokens > 0; is_cut = true) {
      if (blocks.empty() || is_cut || blocks.back().rows == most_rows ||
          blocks.back().first_row + blocks.back().rows != rest.first_row) {
        blocks.push_back({rest.first_row});
      }
      RowBlock& block = blocks.back();
      SequenceSpan piece{block.rows, std::min(rest.tokens, most_rows - block.rows), rest.first_position,
                         rest.pages, rest.tail};
      const auto due = std::ranges::find_if(snapshots, [&](const Snapshot& snapshot) {
        return snapshot.from == piece.tail && snapshot.position > piece.first_position &&
               snapshot.position <= piece.end_position();
      });
      if (due != snapshots.end()) {
        piece.tokens = due->position - piece.first_position;
        block.snapshots.push_back(*due);
      }
      block.sequences.push_back(piece);
      block.rows += piece.tokens;
      rest = {rest.first_row + piece.tokens, rest.tokens - piece.tokens, piece.end_position(), rest.pages,
              rest.tail};
    }
  }
  return blocks;
}

}  // namespace cleave

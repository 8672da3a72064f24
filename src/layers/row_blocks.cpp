#include "layers/row_blocks.hpp"

#include <algorithm>

namespace cleave::layers {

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

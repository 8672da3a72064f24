#pragma once

#include <vector>

#include "exchange/routes.hpp"
#include "tensor/scratch.hpp"

namespace cleave {

/// Rows of a batch, and the sequences that they belong to.
struct BatchRows {
  std::vector<SequenceSpan> sequences;
  int count = 0;

  void append(int tokens, int first_position, std::span<const int> pages) {
    sequences.push_back({count, tokens, first_position, pages});
    count += tokens;
  }
};

/// A batch on its way through the layers. It owns all that changes, so the model itself is const.
struct Stage {
  std::vector<TokenId> tokens;
  BatchRows inputs;
  /// The tokens whose logits are wanted. Once the last layer has stored its keys, only these go on.
  BatchRows outputs;
  std::vector<int> input_of_output;

  Scratch residual;  // [tokens, hidden]
  Scratch normed;    // [tokens, hidden]: the input of attention, and then of the experts
  Scratch update;    // [tokens, hidden]: their output
  Routes routes;

  // Reused by every layer.
  Scratch angles, projections, heads, gate_logits, spare;

  /// Empties the batch, and keeps the memory.
  void clear() {
    tokens.clear();
    inputs = outputs = {};
    input_of_output.clear();
  }

  /// Adds consecutive tokens of one sequence, of which the last `wanted` are outputs.
  void append(std::span<const TokenId> ids, int first_position, std::span<const int> pages, int wanted) {
    const int count = static_cast<int>(ids.size());
    tokens.insert(tokens.end(), ids.begin(), ids.end());
    inputs.append(count, first_position, pages);
    outputs.append(wanted, first_position + count - wanted, pages);
    for (int row = inputs.count - wanted; row < inputs.count; ++row) input_of_output.push_back(row);
  }

  /// Drops the rows of `x` that are no outputs, into `spare`.
  Tensor keep_outputs(Device& device, Tensor x) {
    device.gather(x, input_of_output, spare.reshape(device, outputs.count, x.cols));
    return spare;
  }
};

}  // namespace cleave

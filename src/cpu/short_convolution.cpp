#include "cpu/ops.hpp"

namespace cleave::cpu {

// Threads share the tokens and the channels. A tap before a sequence's start is left out.
void short_convolution(Workers& workers, const ShortConvolutionArgs& args) {
  constexpr int kConvolvedCols = 1024;
  constexpr std::int64_t kCostOfChannel = 8;  // beside a copy's
  const RecentRows& inputs = args.inputs;
  const int parts = ceil_div(args.out.cols, kConvolvedCols);
  std::vector<const SequenceSpan*> sequence_of_row(args.out.rows);
  for (const SequenceSpan& sequence : args.sequences)
    std::fill_n(sequence_of_row.begin() + sequence.first_row, sequence.tokens, &sequence);

  const std::int64_t cost = kCostOfChannel * std::min(args.out.cols, kConvolvedCols);
  workers.for_each_row("convolution", args.out.rows * parts, cost, [&](int index, Workspace& workspace) {
    const int row = index / parts;
    const int col = index % parts * kConvolvedCols;
    const SequenceSpan& sequence = *sequence_of_row[row];
    const auto** rows = workspace.reserve<const float*>(2L * args.taps.rows);
    const float** weights = rows + args.taps.rows;
    int taps = 0;
    for (int tap = 0; tap < args.taps.rows; ++tap) {
      const int token = row - sequence.first_row - (args.taps.rows - 1 - tap) * args.dilation;
      const int position = sequence.first_position + token;
      if (position < 0) continue;
      rows[taps] = col + (token < 0 ? floats(inputs.ring.recent(sequence, position), 0)
                                    : floats(inputs.fresh, sequence.first_row + token));
      weights[taps++] = floats(args.taps, tap) + col;
    }
    workers.kernels().gated->convolve(rows, weights, taps, std::min(kConvolvedCols, args.out.cols - col),
                                      floats(args.out, row) + col);
  });
}

}  // namespace cleave::cpu

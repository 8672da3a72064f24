#include "cuda/recurrences.hpp"

#include <algorithm>

namespace cleave::cuda {
namespace {

StateSpan span_in(const CacheTensor& state, const SequenceSpan& sequence) {
  return {sequence.first_row, sequence.tokens, sequence.first_position,
          sequence.state_slot * state.block_rows};
}

}  // namespace

void short_convolution(Queue& queue, const ShortConvolutionArgs& args) {
  const CacheTensor& ring = args.inputs.ring;
  std::vector<StateSpan> span_of_row(args.out.rows);
  for (const SequenceSpan& sequence : args.sequences)
    std::fill_n(span_of_row.begin() + sequence.first_row, sequence.tokens, span_in(ring, sequence));
  queue.run(ShortConvolution{ring.rows, args.inputs.fresh, args.taps, args.out, ring.block_rows,
                             args.dilation, queue.send(span_of_row)});
}

void delta_rule(Queue& queue, const DeltaRuleArgs& args) {
  if (args.key_dim() > kMaxDeltaKeyDim) {
    throw Error("this model's linear attention has keys of {}, and CUDA takes up to {}; use --device cpu",
                args.key_dim(), kMaxDeltaKeyDim);
  }
  std::vector<StateSpan> spans(args.sequences.size());
  std::ranges::transform(args.sequences, spans.begin(), std::bind_front(span_in, args.state));
  queue.run(DeltaRule{args.queries, args.keys, args.values, args.betas, args.forget, args.state.rows,
                      args.out, args.key_dim(), args.value_dim(), queue.send(spans),
                      static_cast<int>(spans.size())});
}

}  // namespace cleave::cuda

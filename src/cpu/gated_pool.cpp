#include <limits>

#include "cpu/ops.hpp"

namespace cleave::cpu {
namespace {

void pool_channels(const LatentKernels& kernels, const GatedPoolArgs& args, const SequenceSpan& sequence,
                   int first_out, int first_col, int cols) {
  const int run_tokens = args.gate_bias.rows;
  const int open_entries = args.values.cols / args.out.cols;
  const Tensor state = args.open.block(sequence.state_slot).slice_cols(first_col, cols);
  const auto mean_of = [&](int entry) {
    const int row = entry % open_entries * GatedPoolArgs::kStateRows;
    return RunningMean{floats(state, row), floats(state, row + 1), floats(state, row + 2)};
  };
  const auto clear = [&](RunningMean mean) {
    std::fill_n(mean.peak, cols, std::numeric_limits<float>::lowest());
    std::fill_n(mean.total, cols, 0.0F);
    std::fill_n(mean.sum, cols, 0.0F);
  };

  for (int entry = 0; sequence.first_position == 0 && entry < open_entries; ++entry) clear(mean_of(entry));
  for (int token = 0; token < sequence.tokens; ++token) {
    const auto [entry, place] = std::div(sequence.first_position + token, run_tokens);
    for (int ahead = 0; ahead < open_entries; ++ahead) {
      const int row = sequence.first_row + token;
      const int col = (open_entries - 1 - ahead) * args.out.cols + first_col;
      kernels.gated_pool(floats(args.values, row) + col, floats(args.gates, row) + col,
                         floats(args.gate_bias, place) + col, cols, mean_of(entry + ahead));
    }
    if (place + 1 < run_tokens) continue;
    const RunningMean mean = mean_of(entry);
    std::transform(mean.sum, mean.sum + cols, mean.total, floats(args.out, first_out++) + first_col,
                   std::divides{});
    clear(mean);
  }
}

}  // namespace

// Takes the tokens one at a time, so no bit depends on where a batch begins. Threads share the channels.
void gated_pool(Workers& workers, const GatedPoolArgs& args) {
  const int run_tokens = args.gate_bias.rows;
  std::vector<int> first_outs = {0};
  std::int64_t longest = 1;
  for (const SequenceSpan& sequence : args.sequences) {
    const int closed = sequence.end_position() / run_tokens - sequence.first_position / run_tokens;
    first_outs.push_back(first_outs.back() + closed);
    longest = std::max<std::int64_t>(longest, sequence.tokens);
  }
  constexpr int kLineCols = kCacheLineBytes / sizeof(float);
  constexpr int kCostOfValue = 16;  // beside a copy's, as it takes two exponentials
  const int part_cols =
      std::min(round_up(ceil_div(args.out.cols, workers.threads()), kLineCols), 8 * kLineCols);
  const int parts = ceil_div(args.out.cols, part_cols);
  const int count = static_cast<int>(args.sequences.size()) * parts;
  workers.for_each_row("compressor", count, longest * part_cols * kCostOfValue, [&](int index, Workspace&) {
    const int first_col = index % parts * part_cols;
    pool_channels(*workers.kernels().latent, args, args.sequences[index / parts], first_outs[index / parts],
                  first_col, std::min(part_cols, args.out.cols - first_col));
  });
}

}  // namespace cleave::cpu

#pragma once

#include "cuda/kernels/matmul_block.cuh"

namespace cleave::cuda {

/// Float32 arithmetic, for routers and `--dtype float32`. A warp takes four rows of weights and four tokens.
struct ExactMatmulKernel : GroupedMatmul {
  using Block = MatmulBlock<MatmulKind::exact>;
  static constexpr int kThreads = Block::kShape.warps * kLanes;
  static constexpr int kResidentBlocks = 2;
  static constexpr bool kStartsEarly = true;
  int blocks() const { return Block::count(*this); }

  struct Shared {
    Quad sums[Block::kShape.warps][Block::kRows];
  };

  template <WeightEncoding encoding, int rows>
  CLEAVE_DEVICE void multiply(const Block& block, Shared& shared) const {
    const int first = (block.split * kLanes + lane_index()) * kOctet;
    const int step = splits * kLanes * kOctet;
    WeightRow<encoding> weights[kQuad];
    CLEAVE_UNROLL for (int i = 0; i < kQuad; ++i) {
      weights[i] = block.weight_row<encoding>(block.first_weight_row, i);
      for (int col = first; col < lesser(block.inputs(), 2 * step); col += step)
        prefetch(weights[i].place(col));
    }
    await_earlier_kernels();
    const Octet* activations[rows];
    CLEAVE_UNROLL for (int r = 0; r < rows; ++r) activations[r] = as<Octet>(block.activation(r));

    float sums[rows * kQuad] = {};
    for (int col = first; col < block.inputs(); col += step) {
      Octet x[rows];
      CLEAVE_UNROLL for (int r = 0; r < rows; ++r) x[r] = load(activations[r] + col / kOctet);
      CLEAVE_UNROLL for (int i = 0; i < kQuad; ++i) {
        const Octet values = WeightRow<encoding>::decode(weights[i].fetch(col));
        const float scale = weights[i].scale(col);
        CLEAVE_UNROLL for (int r = 0; r < rows; ++r) {
          float dot = 0;
          CLEAVE_UNROLL for (int k = 0; k < kOctet; ++k) dot = fmaf(values.at[k], x[r].at[k], dot);
          sums[r * kQuad + i] = fmaf(dot, scale, sums[r * kQuad + i]);
        }
      }
    }

    constexpr int kLanesOfSum = kLanes / (rows * kQuad);
    const float sum = block.inputs() > 0 ? sum_each(sums) : 0;
    const int own = lane_index() / kLanesOfSum;
    if (lane_index() % kLanesOfSum == 0) shared.sums[warp_index()][own / kQuad].at[own % kQuad] = sum;
  }

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    const Block block(*this);
    if (block.rows <= 0) return;
    with_encoding(block.task.weight.encoding, [&]<WeightEncoding encoding>() {
      if (block.rows == 1) return multiply<encoding, 1>(block, shared);
      multiply<encoding, Block::kRows>(block, shared);
    });
    sync_block();
    if (block.split > 0 || lane_index() >= block.rows) return;
    Quad sums{};
    for (int split = 0; split < splits; ++split)
      add_scaled(shared.sums[warp_index() + split][lane_index()], 1, sums);
    block.epilogue(lane_index(), block.first_weight_row, sums, limit);
  }
};

}  // namespace cleave::cuda

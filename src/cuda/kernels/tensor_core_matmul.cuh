#pragma once

#include "cuda/kernels/matmul_block.cuh"

namespace cleave::cuda {

/// Matmuls on tensor cores, with the weights as the MMA's left side, so that a single token wastes least.
///
/// A weight is used by one warp only, so it goes from global memory to registers, 16 bytes a lane at a time,
/// and is decoded there. The order of the inputs within a sum is free, so those bytes need no shuffling: the
/// activations are laid out to match as they pass through shared memory, in chunks of columns.
template <MatmulKind own_kind>
struct TensorCoreMatmulKernel : GroupedMatmul {
  using Block = MatmulBlock<own_kind>;
  static constexpr int kThreads = Block::kShape.warps * kLanes;
  static constexpr int kResidentBlocks = own_kind == MatmulKind::few_rows    ? 3
                                         : own_kind == MatmulKind::some_rows ? 2
                                                                             : 1;
  static constexpr bool kStartsEarly = true;
  static constexpr int kWeightTiles = Block::kShape.warp_weight_rows / 16;
  static constexpr int kLaneRows = 2 * kWeightTiles;  // of weights
  static constexpr int kRowTiles = Block::kRows / 8;
  static constexpr int kRowGap = 32;  // values, so that neighbouring rows lie in different banks
  int blocks() const { return Block::count(*this); }

  using Sums = float[kWeightTiles][kRowTiles][4];
  using Piece = Vector<std::uint32_t, 4>;  // eight activations

  struct Shared {
    union {
      Piece buffers[2][(Block::kShape.activation_values + Block::kRows * kRowGap) / kOctet];
      Quad sums[Block::kShape.warps][kWeightTiles * kRowTiles][kLanes];
    };
    std::byte* rows[Block::kRows];
  };

  template <WeightEncoding encoding>
  class Mainloop {
   public:
    CLEAVE_DEVICE Mainloop(const Block& block, int splits, Shared& shared)
        : shared_(shared),
          rows_(block.rows),
          splits_(splits),
          split_(block.split),
          inputs_(block.inputs()),
          all_inputs_(block.task.weight.padded_inputs),
          chunk_shift_(log2_up(Block::kShape.activation_values) - log2_up(block.rows)) {
      CLEAVE_UNROLL for (int i = 0; i < kLaneRows; ++i) weights_[i] =
          block.template weight_row<encoding>(block.first_weight_row + lane_index() / 4 * kLaneRows, i);
    }

    CLEAVE_DEVICE void run(const Block& block, Sums& sums) const {
      Step next{};
      fetch(0, next);
      CLEAVE_UNROLL_1 for (int step = 1; step < kEarlySteps; ++step) prefetch_step(step);
      prefetch_scales();
      const bool is_rounded =
          own_kind != MatmulKind::few_rows || block.task.activations.dtype != DType::float32;
      if (thread_index() < rows_) shared_.rows[thread_index()] = block.activation(thread_index());
      sync_block();
      await_earlier_kernels();
      if (is_rounded) {
        copy_chunk(0);
      } else {
        round_all(block.task.activations.cols);
      }

      const int steps = ceil_div(all_inputs_, splits_ * kInputUnit) * kStepsInUnit;
      const int steps_in_chunk = (1 << chunk_shift_) / (splits_ * kInputUnit) * kStepsInUnit;
      CLEAVE_UNROLL_1 for (int step = 0; step < steps; ++step) {
        // A warp can only wait for all its loads, so it does before it starts the next.
        const Step current = next;
        fetch(step + 1, next);
        if (step + kStepsAhead >= kEarlySteps) prefetch_step(step + kStepsAhead);
        if ((step & (steps_in_chunk - 1)) == 0) {
          await_copies();
          sync_block();
          if (is_rounded) copy_chunk((first_col(step) >> chunk_shift_) + 1);
        }
        if (first_col(step) < inputs_) multiply(first_col(step), current, sums);
      }
    }

   private:
    using Weights = WeightRow<encoding>;
    static constexpr DType kActivationType = Weights::kPairType;
    static constexpr ScaleType kScaleType = Weights::kScaleType;
    static constexpr int kLanePieces = 16 / sizeof(typename Weights::Bits);  // in a load
    static constexpr int kLoadCols = 4 * kLanePieces * kOctet;
    static constexpr int kLoads =  // of a row, in a step
        kWeightTiles == 1 && kLoadCols < kInputUnit && encoding != WeightEncoding::int8 ? 2 : 1;
    static constexpr int kStepCols = kLoads * kLoadCols;
    // A warp prefetches its weights about 4 KiB ahead, and the first 16 KiB while earlier kernels still run.
    static constexpr int kStepsAhead = 4 / kLoads + 1;
    static constexpr int kEarlySteps = 16 / kLoads / kWeightTiles;
    static constexpr int kStepsInUnit = kInputUnit / kStepCols;
    /// A power of two leaves a weight exact. Other scales must wait for the sums.
    static constexpr bool kScalesSums = kScaleType == ScaleType::float32;

    struct Step {
      std::uint32_t words[kLaneRows][kLoads][4];
      std::uint32_t scales[kLaneRows];
    };

    static CLEAVE_DEVICE int log2_up(int count) { return 32 - leading_zeros(count - 1); }

    /// Split-K: the warps take the units of inputs round-robin.
    CLEAVE_DEVICE int first_col(unsigned step) const {
      return static_cast<int>((step / kStepsInUnit * splits_ + split_) * kInputUnit +
                              step % kStepsInUnit * kStepCols);
    }

    CLEAVE_DEVICE int own_col(int step) const {
      return first_col(step) + lane_index() % 4 * kLanePieces * kOctet;
    }

    CLEAVE_DEVICE void fetch(int step, Step& fetched) const {
      if (first_col(step) >= inputs_) return;
      CLEAVE_UNROLL for (int row = 0; row < kLaneRows; ++row) {
        CLEAVE_UNROLL for (int i = 0; i < kLoads; ++i)
            load_weights_once(fetched.words[row][i], weights_[row].place(own_col(step)) + 64 * i);
        fetched.scales[row] = weights_[row].scale_bits(own_col(step));
      }
    }

    CLEAVE_DEVICE void prefetch_step(int step) const {
      if (first_col(step) >= inputs_) return;
      CLEAVE_UNROLL for (int row = 0; row < kLaneRows; ++row) {
        CLEAVE_UNROLL for (int i = 0; i < kLoads; ++i) prefetch(weights_[row].place(own_col(step)) + 64 * i);
      }
    }

    CLEAVE_DEVICE void prefetch_scales() const {
      constexpr int kColsOfSector = 1024;  // for float8 and mxfp4 alike
      for (int col = (split_ * 4 + lane_index() % 4) * kColsOfSector;
           kScaleType != ScaleType::none && col < inputs_; col += splits_ * 4 * kColsOfSector) {
        CLEAVE_UNROLL for (const Weights& row : weights_) prefetch(row.scale_place(col));
      }
    }

    CLEAVE_DEVICE int row_pieces() const { return ((1 << chunk_shift_) + kRowGap) / kOctet; }
    /// The first column of the piece that lies at `slot` of a row. The four lanes' next pieces are side by
    /// side: with float8, where a lane has two in a load, slots 0 to 7 hold pieces 0, 2, 4, 6, 1, 3, 5 and 7.
    static CLEAVE_DEVICE int col_of_slot(unsigned slot) {
      constexpr unsigned kInLoad = 4 * kLanePieces;
      return static_cast<int>((slot / kInLoad * kInLoad + slot % 4 * kLanePieces + slot % kInLoad / 4) *
                              kOctet);
    }

    CLEAVE_DEVICE void copy_chunk(int chunk) const {
      const int slots = (1 << chunk_shift_) / kOctet;
      const int threads_in_row = lesser(slots, int{kThreads});
      const int rows_at_a_time = greater(kThreads >> (chunk_shift_ - 3), 1);
      constexpr int kAtOnce = own_kind == MatmulKind::few_rows ? 1 : 4;
      for (int slot = thread_index() & (threads_in_row - 1); slot < slots; slot += kThreads) {
        const int col = (chunk << chunk_shift_) + col_of_slot(slot);
        if (col >= all_inputs_) break;
        for (int first = thread_index() >> (chunk_shift_ - 3); first < rows_;
             first += kAtOnce * rows_at_a_time) {
          std::byte* from[kAtOnce];
          CLEAVE_UNROLL for (int i = 0; i < kAtOnce; ++i) from[i] =
              shared_.rows[lesser(first + i * rows_at_a_time, rows_ - 1)];
          CLEAVE_UNROLL for (int i = 0; i < kAtOnce; ++i) {
            if (const int row = first + i * rows_at_a_time; row < rows_)
              copy_async(&shared_.buffers[chunk % 2][row * row_pieces() + slot],
                         as<std::uint16_t>(from[i]) + col);
          }
        }
      }
    }

    /// For float32 rows, which fit the two buffers.
    CLEAVE_DEVICE void round_all(int cols) const {
      constexpr int kAtOnce = 2;
      const int slots = all_inputs_ / kOctet;
      const int mask = (1 << chunk_shift_) / kOctet - 1;
      for (int row = 0; row < rows_; ++row) {
        for (int first = thread_index(); first < slots; first += kAtOnce * kThreads) {
          Quad quads[kAtOnce][2];
          CLEAVE_UNROLL for (int i = 0; i < kAtOnce; ++i) load_runs(
              as<float>(shared_.rows[row]), col_of_slot(first + i * kThreads), kQuad, cols, quads[i]);
          CLEAVE_UNROLL for (int i = 0; i < kAtOnce; ++i) {
            const int slot = first + i * kThreads;
            if (slot >= slots) break;
            Piece piece;
            CLEAVE_UNROLL for (int pair = 0; pair < 4; ++pair) {
              const Quad& quad = quads[i][pair / 2];
              const int low = pair % 2 * 2;
              piece.at[pair] = narrow_pair<kActivationType>(quad.at[low], quad.at[low + 1]);
            }
            shared_.buffers[slot > mask ? 1 : 0][row * row_pieces() + (slot & mask)] = piece;
          }
        }
      }
    }

    /// Branch-free code keeps the tensor cores busy, so it is instantiated for each even count of tiles.
    template <int tiles = kRowTiles>
    CLEAVE_DEVICE void multiply(int col, const Step& step, Sums& sums) const {
      if constexpr (tiles > 2) {
        if (rows_ <= (tiles - 2) * 8) return multiply<tiles - 2>(col, step, sums);
      }
      const Piece* pieces = &shared_.buffers[col >> chunk_shift_ & 1]
                                            [(col & ((1 << chunk_shift_) - 1)) / kOctet + lane_index() % 4];
      if constexpr (kScalesSums) {
        // A tile of weights at a time, as there are no registers for a second set of all sums.
        CLEAVE_UNROLL for (int down = 0; down < kWeightTiles; ++down) {
          float unscaled[1][kRowTiles][4] = {};
          multiply_tiles<tiles>(pieces, step, down, unscaled);
          CLEAVE_UNROLL for (int i = 0; i < tiles * 4; ++i) {
            float& sum = sums[down][i / 4][i % 4];
            sum = fmaf(unscaled[0][i / 4][i % 4], float_of_bits(step.scales[2 * down + i % 4 / 2]), sum);
          }
        }
      } else {
        multiply_tiles<tiles>(pieces, step, 0, sums);
      }
    }

    /// With `count` tiles of weights, from the `first` on.
    template <int tiles, int count>
    CLEAVE_DEVICE void multiply_tiles(const Piece* pieces, const Step& step, int first,
                                      float (&sums)[count][kRowTiles][4]) const {
      CLEAVE_UNROLL for (int piece = 0; piece < kLoads * kLanePieces; ++piece) {
        std::uint32_t left[count][2][4];
        CLEAVE_UNROLL for (int index = 0; index < 8 * count; ++index) {
          const int row = index / 4;
          const int pair = index % 4;
          left[row / 2][pair / 2][pair % 2 * 2 + row % 2] = decode(step, 2 * first + row, 4 * piece + pair);
        }
        CLEAVE_UNROLL for (int tile = 0; tile < tiles; ++tile) {
          const Piece right =
              pieces[lesser(tile * 8 + lane_index() / 4, rows_ - 1) * row_pieces() + piece * 4];
          CLEAVE_UNROLL for (int index = 0; index < 2 * count; ++index) {
            const int down = index % count;
            const int pair = index / count * 2;
            multiply_add<kActivationType>(sums[down][tile], left[down][pair / 2], right.at[pair],
                                          right.at[pair + 1]);
          }
        }
      }
    }

    static CLEAVE_DEVICE std::uint32_t decode(const Step& step, int row, int pair) {
      const std::uint32_t values =
          Weights::decode_pair(step.words[row][pair / (4 * kLanePieces)], pair % (4 * kLanePieces));
      return kScaleType == ScaleType::e8m0 ? multiply_pairs(values, Weights::pair_of_powers(step.scales[row]))
                                           : values;
    }

    Shared& shared_;
    int rows_, splits_, split_;
    int inputs_, all_inputs_;
    int chunk_shift_;  // the binary logarithm of a chunk's columns
    Weights weights_[kLaneRows];
  };

  /// The split-K reduction: into the first of the warps that split the inputs, in their order.
  CLEAVE_DEVICE void add_splits(Sums& sums, int split, Shared& shared) const {
    const auto for_each_sum = [&](auto visit) {
      CLEAVE_UNROLL for (int tile = 0; tile < kWeightTiles * kRowTiles; ++tile)
          visit(tile, sums[tile / kRowTiles][tile % kRowTiles]);
    };
    sync_block();
    for_each_sum([&](int tile, const float(&sum)[4]) {
      shared.sums[warp_index()][tile][lane_index()] = {{sum[0], sum[1], sum[2], sum[3]}};
    });
    sync_block();
    for (int other = 1; split == 0 && other < splits; ++other) {
      for_each_sum([&](int tile, float(&sum)[4]) {
        const Quad added = shared.sums[warp_index() + other][tile][lane_index()];
        CLEAVE_UNROLL for (int i = 0; i < 4; ++i) sum[i] += added.at[i];
      });
    }
  }

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    Sums sums = {};
    {
      const Block block(*this);
      if (block.rows <= 0) return;
      with_encoding</*has_float32=*/false>(block.task.weight.encoding, [&]<WeightEncoding encoding>() {
        Mainloop<encoding>(block, splits, shared).run(block, sums);
      });
    }
    const Block block(*this);  // again, rather than hold its task in registers meanwhile
    if (splits > 1) add_splits(sums, block.split, shared);
    if (block.split > 0) return;
    CLEAVE_UNROLL for (int index = 0; index < 2 * kRowTiles; ++index) {
      const int row = index / 2 * 8 + lane_index() % 4 * 2 + index % 2;
      Vector<float, kLaneRows> of_row;
      CLEAVE_UNROLL for (int i = 0; i < kLaneRows; ++i) of_row.at[i] =
          sums[i / 2][index / 2][i % 2 * 2 + index % 2];
      if (row < block.rows)
        block.epilogue(row, block.first_weight_row + lane_index() / 4 * kLaneRows, of_row, limit);
    }
  }
};

}  // namespace cleave::cuda

#pragma once

#include "cpu/kernels/block_arithmetic.hpp"
#include "cpu/kernels/matmul.hpp"

// Matmuls of block-scaled weights. For a few rows (GEMV) the weights are decoded in registers as they are
// read. More rows (GEMM) share one decoded copy of a few blocks, in L1. Both add in the same order.
namespace cleave::cpu::CLEAVE_ISA {

template <typename Arithmetic>
struct PackedBlock {
  using Format = typename Arithmetic::Format;
  static constexpr int kMinRows = 1;
  static constexpr int kTileRows = 4;
  static constexpr int kUnrolledSteps = 1;

  Ints weights(std::int64_t step, int part, int first_vector, int v) const {
    return Arithmetic::decode(bytes + group_offset<Format>(step, first_vector * kLanes), v, part);
  }
  Floats scales(int v) const { return Arithmetic::scales(bytes, v); }

  [[gnu::always_inline]] void prefetch(std::int64_t step, const std::byte* end) const {
    prefetch_stream<kPanelOutputs * sizeof(typename Format::Group)>(bytes + group_offset<Format>(step, 0),
                                                                    end);
  }
  [[gnu::always_inline]] void prefetch_scales(const std::byte* end) const {
    prefetch_stream<Format::kScaleBytes>(bytes, end);
  }

  std::byte bytes[kBlockBytes<Format>];
};

template <typename Arithmetic>
struct DecodedBlock {
  static constexpr int kSteps = kBlockSteps<typename Arithmetic::Format>;
  static constexpr int kTileRows = Arithmetic::kTileRows;
  static constexpr int kMinRows = (kTileRows + 1) / 2;
  static constexpr int kUnrolledSteps = kStepUnroll;

  Ints weights(std::int64_t step, int part, int first_vector, int v) const {
    return vectors[step][part][first_vector + v];
  }
  Floats scales(int v) const { return scale_vectors[v]; }

  [[gnu::flatten]] void decode(const PackedBlock<Arithmetic>& __restrict block, const std::byte* end) {
    CLEAVE_UNROLLED for (int v = 0; v < kPanelVectors; ++v) scale_vectors[v] = block.scales(v);
    block.prefetch_scales(end);
    for (int step = 0; step < kSteps; ++step) {
      block.prefetch(step, end);
      CLEAVE_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
        CLEAVE_UNROLLED for (int part = 0; part < Arithmetic::kParts; ++part) {
          vectors[step][part][v] = block.weights(step, part, 0, v);
        }
      }
    }
  }

  Floats scale_vectors[kPanelVectors];
  Ints vectors[kSteps][Arithmetic::kParts][kPanelVectors];
};

/// A few rows times some consecutive blocks of a panel.
template <typename Block>
struct BlockTile {
  const std::byte* const* activations;
  const Block* blocks;
  int first_block;  // in the activations
  int count;
  Floats (*totals)[kPanelVectors];  // added to
  const std::byte* end;             // of the task's weights, up to which packed blocks prefetch
  const std::byte* ahead;           // decoded blocks prefetch from here on, a line at every step
  std::int64_t ahead_stride;
};

/// Adds one block's dots to `totals`, and calls `prefetch(step)` on the way.
template <typename Arithmetic, int rows, int vectors, typename Block, typename Prefetch>
[[gnu::always_inline]] inline void add_block(const Block& block, int first_vector,
                                             const typename Arithmetic::ActivationBlock* (&activations)[rows],
                                             Floats (&totals)[rows][vectors], const Prefetch& prefetch) {
  typename Arithmetic::Sum sums[rows][vectors];
  CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
    CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] = Arithmetic::start(*activations[r]);
  }
  for_each_step<Block::kUnrolledSteps>(kBlockSteps<typename Arithmetic::Format>, [&](std::int64_t step) {
    prefetch(step);
    CLEAVE_UNROLLED for (int part = 0; part < Arithmetic::kParts; ++part) {
      Ints weights[vectors];
      CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) weights[v] =
          block.weights(step, part, first_vector, v);
      CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
        const auto* values = reinterpret_cast<const std::byte*>(activations[r]->values);
        const Ints inputs =
            splat(load_aligned<std::int32_t>(values + (step * Arithmetic::kParts + part) * 4));
        CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] =
            Arithmetic::dot(weights[v], inputs, sums[r][v]);
      }
    }
  });
  CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) {
    const Floats scales = block.scales(first_vector + v);
    CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
      totals[r][v] = Arithmetic::finish(sums[r][v], scales, *activations[r], totals[r][v]);
    }
  }
}

template <typename Arithmetic, int rows, int vectors, typename Block>
[[gnu::noinline, gnu::flatten]] void add_blocks(const BlockTile<Block>& tile, int first_vector) {
  using ActivationBlock = typename Arithmetic::ActivationBlock;
  if constexpr (vectors == kPanelVectors) first_vector = 0;  // tells the compiler so
  const ActivationBlock* activations[rows];
  Floats totals[rows][vectors];
  CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
    activations[r] = reinterpret_cast<const ActivationBlock*>(tile.activations[r]) + tile.first_block;
    CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) totals[r][v] = tile.totals[r][first_vector + v];
  }
  const std::byte* ahead = tile.ahead;
  const std::byte* const end_of_task = tile.end;
  for (const Block *block = tile.blocks, *end = block + tile.count; block < end; ++block) {
    constexpr bool kIsPacked = std::is_same_v<Block, PackedBlock<Arithmetic>>;
    if constexpr (kIsPacked) block->prefetch_scales(end_of_task);
    // Keeps the totals in memory. Otherwise g++ spills sums in the inner loop, and three rows take longer
    // than four.
    if constexpr (kIsPacked && kRegisters == 16 && rows == 3) asm volatile("" : "+m"(totals));
    add_block<Arithmetic>(*block, first_vector, activations, totals,
                          [&](std::int64_t step) __attribute__((always_inline)) {
                            if constexpr (kIsPacked) {
                              block->prefetch(step, end_of_task);
                            } else {
                              prefetch_line(ahead += tile.ahead_stride);
                            }
                          });
    CLEAVE_UNROLLED for (int r = 0; r < rows; ++r)++ activations[r];
  }
  CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
    CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) tile.totals[r][first_vector + v] = totals[r][v];
  }
}

template <typename Arithmetic, typename Block, int rows = Block::kTileRows>
void add_block_tile(int row_count, const BlockTile<Block>& tile) {
  if constexpr (rows > Block::kMinRows) {
    if (row_count < rows) return add_block_tile<Arithmetic, Block, rows - 1>(row_count, tile);
  }
  constexpr int kVectors = kPanelVectors / passes_for(rows);
  for (int first = 0; first < kPanelVectors; first += kVectors)
    add_blocks<Arithmetic, rows, kVectors>(tile, first);
}

template <typename Arithmetic>
void add_part(const std::byte* const* activations, int rows, const PanelPart& part,
              Floats (*totals)[kPanelVectors]) {
  using Packed = PackedBlock<Arithmetic>;
  using Decoded = DecodedBlock<Arithmetic>;
  const auto* panel = reinterpret_cast<const Packed*>(part.data);
  const int before = part.first_input / Arithmetic::Format::kInputs;
  const int blocks = ceil_div(part.inputs, Arithmetic::Format::kInputs);
  const std::byte* end = part.task_end;
  if (rows <= Packed::kTileRows) {
    // A second pass reads its weights from the cache, so passes are kept short to keep memory busy.
    constexpr int kPassBytes = 2048;
    const int run = passes_for(rows) > 1 ? ceil_div(kPassBytes, sizeof(Packed)) : blocks;
    for (int first = 0; first < blocks; first += run) {
      add_block_tile<Arithmetic, Packed>(
          rows, {activations, panel + first, before + first, lesser(run, blocks - first), totals, end});
    }
    return;
  }

  constexpr int kDecodedBytes = 18 << 10;
  constexpr int kRun = greater<int>(kDecodedBytes / sizeof(Decoded), 1);
  Decoded decoded[kRun];
  // The tiles share the fetching of the next run, so that memory works while this one is multiplied.
  const int share = kRun * sizeof(Packed) / ceil_div(rows, Decoded::kTileRows);
  const int stride = ceil_div(share, kRun * Decoded::kSteps);
  for (int first = 0; first < blocks; first += kRun) {
    const int count = lesser(kRun, blocks - first);
    for (int i = 0; i < count; ++i) decoded[i].decode(panel[first + i], end);
    const std::byte* ahead = panel[first + kRun].bytes;
    for_each_tile<Decoded>(rows, [&](std::int64_t index, int first_row, int height) {
      add_block_tile<Arithmetic, Decoded>(height, {activations + first_row, decoded, before + first, count,
                                                   totals + first_row, end, ahead + index * share, stride});
    });
  }
}

template <typename Arithmetic>
void multiply_blocks(const MatmulTask& task) {
  using Format = typename Arithmetic::Format;
  Floats sums[kMaxMatmulRows][kPanelVectors];
  for_each_part<block_panel_bytes<Format>>(task, [&](const PanelPart& part) {
    __builtin_memset(sums, 0, task.rows * sizeof sums[0]);
    add_part<Arithmetic>(task.activations, task.rows, part, sums);
    epilogue(sums, task, part, 0, task.rows);
  });
  if constexpr (requires { Arithmetic::has_overflowed; }) {
    for (int row = 0; row < task.rows; ++row) {
      const auto* activation =
          reinterpret_cast<const typename Arithmetic::ActivationBlock*>(task.activations[row]);
      if (!Arithmetic::has_overflowed(activation, ceil_div(task.weight->inputs, Format::kInputs))) continue;
      for (int output = 0; output < task.outputs; ++output)
        task.out[row * task.out_stride + output] = __builtin_nanf("");
    }
  }
}

template <typename Arithmetic, typename Format = typename Arithmetic::Format>
constexpr MatmulKernels block_matmul(decltype(MatmulKernels::pack) pack = nullptr) {
  return {block_panel_bytes<Format>,
          pack,
          pack_blocks<Format>,
          unpack_blocks<Format>,
          kBlockInputs / Format::kInputs * sizeof(typename Arithmetic::ActivationBlock),
          Arithmetic::pack_row,
          Arithmetic::pack_int8_row,
          multiply_blocks<Arithmetic>};
}

}  // namespace cleave::cpu::CLEAVE_ISA

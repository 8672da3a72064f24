#pragma once

#include "cpu/kernels/block_arithmetic.hpp"
#include "cpu/kernels/matmul.hpp"

// Products with weights in blocks. A few rows decode the weights in registers as they stream by. More rows
// share one decoded copy of a few blocks, in the nearest cache. Both add in the same order.
namespace cleave::cpu::CLEAVE_ISA {

template <typename Arithmetic>
struct PackedBlock {
  using Format = typename Arithmetic::Format;
  static constexpr int kLeastRows = 1;
  static constexpr int kTileRows = 4;
  static constexpr int kUnrolledSteps = 1;

  Ints weights(std::int64_t step, int part, int v) const {
    return Arithmetic::decode(bytes + group_offset<Format>(step, v * kLanes), part);
  }
  Floats scales(int v) const { return Arithmetic::scales(bytes, v); }

  [[gnu::always_inline]] void prefetch(std::int64_t step) const {
    constexpr int kBytes = kBlockBytes<Format> / kBlockSteps<Format>;
    stream_step<kBytes>(bytes + step * kBytes);
  }

  std::byte bytes[kBlockBytes<Format>];
};

template <typename Arithmetic>
struct DecodedBlock {
  static constexpr int kSteps = kBlockSteps<typename Arithmetic::Format>;
  static constexpr int kTileRows = Arithmetic::kTileRows;
  static constexpr int kLeastRows = (kTileRows + 1) / 2;
  static constexpr int kUnrolledSteps = kStepsInTurn;

  Ints weights(std::int64_t step, int part, int v) const { return vectors[step][part][v]; }
  Floats scales(int v) const { return scale_vectors[v]; }

  [[gnu::flatten]] void decode(const PackedBlock<Arithmetic>& __restrict block) {
    CLEAVE_UNROLLED for (int v = 0; v < kPanelVectors; ++v) scale_vectors[v] = block.scales(v);
    for (int step = 0; step < kSteps; ++step) {
      block.prefetch(step);
      CLEAVE_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
        CLEAVE_UNROLLED for (int part = 0; part < Arithmetic::kParts; ++part) {
          vectors[step][part][v] = block.weights(step, part, v);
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
  const std::byte* const* operands;
  const Block* blocks;
  int first_block;  // in the operands
  int count;
  Floats (*totals)[kPanelVectors];  // added to
  const std::byte* ahead;           // decoded blocks prefetch from here on, a line at every step
  std::int64_t ahead_stride;
};

/// Adds one block's products to `totals`, and calls `prefetch(step)` on the way.
template <typename Arithmetic, int rows, int vectors, typename Block, typename Prefetch>
[[gnu::always_inline]] inline void add_block(const Block& block, int first_vector,
                                             const typename Arithmetic::Operand* (&operands)[rows],
                                             Floats (&totals)[rows][vectors], const Prefetch& prefetch) {
  typename Arithmetic::Sum sums[rows][vectors];
  CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
    CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] = Arithmetic::start(*operands[r]);
  }
  for_each_step<Block::kUnrolledSteps>(kBlockSteps<typename Arithmetic::Format>, [&](std::int64_t step) {
    prefetch(step);
    CLEAVE_UNROLLED for (int part = 0; part < Arithmetic::kParts; ++part) {
      Ints weights[vectors];
      CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) weights[v] =
          block.weights(step, part, first_vector + v);
      CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
        const auto* values = reinterpret_cast<const std::byte*>(operands[r]->values);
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
      totals[r][v] = Arithmetic::finish(sums[r][v], scales, *operands[r], totals[r][v]);
    }
  }
}

template <typename Arithmetic, int rows, int vectors, typename Block>
[[gnu::noinline, gnu::flatten]] void add_blocks(const BlockTile<Block>& tile, int first_vector) {
  using Operand = typename Arithmetic::Operand;
  if constexpr (vectors == kPanelVectors) first_vector = 0;  // tells the compiler so
  const Operand* operands[rows];
  Floats totals[rows][vectors];
  CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
    operands[r] = reinterpret_cast<const Operand*>(tile.operands[r]) + tile.first_block;
    CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) totals[r][v] = tile.totals[r][first_vector + v];
  }
  const std::byte* ahead = tile.ahead;
  for (const Block *block = tile.blocks, *end = block + tile.count; block < end; ++block) {
    add_block<Arithmetic>(*block, first_vector, operands, totals,
                          [&](std::int64_t step) __attribute__((always_inline)) {
                            if constexpr (requires { block->prefetch(step); }) {
                              block->prefetch(step);
                            } else {
                              prefetch_line(ahead += tile.ahead_stride);
                            }
                          });
    CLEAVE_UNROLLED for (int r = 0; r < rows; ++r)++ operands[r];
  }
  CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
    CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) tile.totals[r][first_vector + v] = totals[r][v];
  }
}

template <typename Arithmetic, typename Block, int rows = Block::kTileRows>
void add_block_tile(int row_count, const BlockTile<Block>& tile) {
  if constexpr (rows > Block::kLeastRows) {
    if (row_count < rows) return add_block_tile<Arithmetic, Block, rows - 1>(row_count, tile);
  }
  constexpr int kVectors = kPanelVectors / passes_for(rows);
  for (int first = 0; first < kPanelVectors; first += kVectors)
    add_blocks<Arithmetic, rows, kVectors>(tile, first);
}

template <typename Arithmetic>
void add_panel(const std::byte* const* operands, int rows, const PackedBlock<Arithmetic>* panel, int blocks,
               Floats (*totals)[kPanelVectors]) {
  using Packed = PackedBlock<Arithmetic>;
  using Decoded = DecodedBlock<Arithmetic>;
  if (rows <= Packed::kTileRows) {
    // A second pass finds its weights in the cache, so passes are kept short, and memory is never idle for
    // long.
    constexpr int kPassBytes = 2048;
    const int run = passes_for(rows) > 1 ? whole_units(kPassBytes, sizeof(Packed)) : blocks;
    for (int first = 0; first < blocks; first += run) {
      add_block_tile<Arithmetic, Packed>(
          rows, {operands, panel + first, first, lesser(run, blocks - first), totals});
    }
    return;
  }

  constexpr int kDecodedBytes = 18 << 10;
  constexpr int kRun = greater<int>(kDecodedBytes / sizeof(Decoded), 1);
  Decoded decoded[kRun];
  // The tiles share the fetching of the next run, so that memory works while this one is multiplied.
  const int share = kRun * sizeof(Packed) / whole_units(rows, Decoded::kTileRows);
  const int stride = whole_units(share, kRun * Decoded::kSteps);
  for (int first = 0; first < blocks; first += kRun) {
    const int count = lesser(kRun, blocks - first);
    for (int i = 0; i < count; ++i) decoded[i].decode(panel[first + i]);
    const std::byte* ahead = panel[first + kRun].bytes;
    for_each_tile<Decoded>(rows, [&](std::int64_t index, int first_row, int height) {
      add_block_tile<Arithmetic, Decoded>(height, {operands + first_row, decoded, first, count,
                                                   totals + first_row, ahead + index * share, stride});
    });
  }
}

template <typename Arithmetic>
void multiply_blocks(const MatmulTask& task) {
  using Format = typename Arithmetic::Format;
  const Panels& weight = *task.weight;
  const int blocks = whole_units(weight.inputs, Format::kInputs);
  Floats sums[kMaxMatmulRows][kPanelVectors];
  for (int done = 0; done < task.outputs; done += kPanelOutputs) {
    const int first_output = task.first_output + done;
    const auto* panel =
        reinterpret_cast<const PackedBlock<Arithmetic>*>(panel_of<Format>(weight, first_output));
    __builtin_memset(sums, 0, task.rows * sizeof sums[0]);
    add_panel<Arithmetic>(task.operands, task.rows, panel, blocks, sums);
    for (int row = 0; row < task.rows; ++row) {
      finish_row(reinterpret_cast<const float*>(sums[row]), weight, first_output,
                 lesser(kPanelOutputs, task.outputs - done), task.out + row * task.out_stride + done);
    }
  }
  if constexpr (requires { Arithmetic::has_overflowed; }) {
    for (int row = 0; row < task.rows; ++row) {
      const auto* operand = reinterpret_cast<const typename Arithmetic::Operand*>(task.operands[row]);
      if (!Arithmetic::has_overflowed(operand, blocks)) continue;
      for (int output = 0; output < task.outputs; ++output)
        task.out[row * task.out_stride + output] = __builtin_nanf("");
    }
  }
}

template <typename Arithmetic, typename Format = typename Arithmetic::Format>
constexpr MatmulKernels block_products(decltype(MatmulKernels::pack) pack = nullptr) {
  return {block_panel_bytes<Format>,
          pack,
          pack_blocks<Format>,
          unpack_blocks<Format>,
          kBlockInputs / Format::kInputs * sizeof(typename Arithmetic::Operand),
          Arithmetic::prepare,
          Arithmetic::adopt,
          multiply_blocks<Arithmetic>};
}

}  // namespace cleave::cpu::CLEAVE_ISA

#pragma once

#include "cpu/kernels/block_arithmetic.hpp"
#include "cpu/kernels/products.hpp"

#ifndef HINT
#define HINT 3
#endif
#ifndef DIST
#define DIST 4096
#endif
// Products with weights in blocks. A few rows decode the weights in registers as they stream by. More rows
// share one decoded copy of a few blocks, in the nearest cache. Both add in the same order.
namespace cleave::cpu::CLEAVE_ISA {

template <typename Arithmetic>
struct PackedBlock {
  using Format = typename Arithmetic::Format;
  static constexpr int kLeastRows = 1;
  static constexpr int kLinesAhead = whole_units(kPanelOutputs * sizeof(typename Format::Group), 64);
  static constexpr int kTileRows = kRegisters >= 32 ? 4 : 2;

  Ints weights(std::int64_t step, int part, int v) const {
    return Arithmetic::decode(bytes + group_offset<Format>(step, v * kLanes), part);
  }
  Floats scales(int v) const { return Format::scales(bytes, v); }

  std::byte bytes[kBlockBytes<Format>];
};

template <typename Arithmetic>
struct DecodedBlock {
  static constexpr int kSteps = kBlockSteps<typename Arithmetic::Format>;
  static constexpr int kLeastRows = 3;
  static constexpr int kLinesAhead = 1;
  static constexpr int kTileRows = 6;

  Ints weights(std::int64_t step, int part, int v) const { return vectors[step][part][v]; }
  Floats scales(int v) const { return scale_vectors[v]; }

  [[gnu::flatten]] void decode(const PackedBlock<Arithmetic>& __restrict block) {
    CLEAVE_UNROLLED for (int v = 0; v < kPanelVectors; ++v) scale_vectors[v] = block.scales(v);
    for (int step = 0; step < kSteps; ++step) {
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
  Floats (*sums)[kPanelVectors];  // added to
  const std::byte* ahead;         // prefetched from here on, so many bytes at every step
  std::int64_t ahead_stride;
};

template <typename Arithmetic, int rows, int vectors, int first_vector, typename Block>
[[gnu::noinline, gnu::flatten]] void add_blocks(const BlockTile<Block>& tile) {
  using Operand = typename Arithmetic::Operand;
  const Operand* operands[rows];
  CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
    operands[r] = reinterpret_cast<const Operand*>(tile.operands[r]) + tile.first_block;
  }
  const std::byte* ahead = tile.ahead;
  const std::int64_t ahead_stride = tile.ahead_stride;
  Floats(*const totals)[kPanelVectors] = tile.sums;
  for (const Block *block = tile.blocks, *end = block + tile.count; block < end; ++block) {
    typename Arithmetic::Sum sums[rows][vectors];
    CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
      CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] = Arithmetic::start(*operands[r]);
    }
    for (std::int64_t step = 0; step < kBlockSteps<typename Arithmetic::Format>; ++step) {
      CLEAVE_UNROLLED for (int line = 0; line < Block::kLinesAhead; ++line) __builtin_prefetch(ahead + 64 * line, 0, Block::kLinesAhead > 1 ? HINT : 2);
      ahead += ahead_stride;
      CLEAVE_UNROLLED for (int part = 0; part < Arithmetic::kParts; ++part) {
        Ints weights[vectors];
        CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) weights[v] =
            block->weights(step, part, first_vector + v);
        CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
          const auto* values = reinterpret_cast<const std::byte*>(operands[r]->values);
          const Ints inputs = splat(load<std::int32_t>(values + (step * Arithmetic::kParts + part) * 4));
          CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] =
              Arithmetic::dot(weights[v], inputs, sums[r][v]);
        }
      }
    }
    Floats scales[vectors];
    CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) scales[v] = block->scales(first_vector + v);
    CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
      CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) {
        void* total = &totals[r][first_vector + v];
        store(total, Arithmetic::finish(sums[r][v], scales[v], *operands[r], load<Floats>(total)));
      }
      ++operands[r];
    }
  }
}

template <typename Arithmetic, typename Block, int rows = Block::kTileRows>
void add_block_tile(int row_count, const BlockTile<Block>& tile) {
  if constexpr (rows > Block::kLeastRows) {
    if (row_count < rows) return add_block_tile<Arithmetic, Block, rows - 1>(row_count, tile);
  }
  if constexpr ((rows + 2) * kPanelVectors <= kRegisters) {
    add_blocks<Arithmetic, rows, kPanelVectors, 0>(tile);
  } else {
    add_blocks<Arithmetic, rows, kPanelVectors / 2, 0>(tile);
    add_blocks<Arithmetic, rows, kPanelVectors / 2, kPanelVectors / 2>(tile);
  }
}

template <typename Arithmetic>
void add_panel(const std::byte* const* operands, int rows, const PackedBlock<Arithmetic>* panel, int blocks,
               Floats (*sums)[kPanelVectors]) {
  using Packed = PackedBlock<Arithmetic>;
  using Decoded = DecodedBlock<Arithmetic>;
  if (rows <= Packed::kTileRows) {
    return add_block_tile<Arithmetic, Packed>(
        rows, {operands, panel, 0, blocks, sums, panel->bytes + DIST, sizeof(Packed) / Decoded::kSteps});
  }
  constexpr int kDecodedBytes = 18 << 10;
  constexpr int kRun = greater<int>(kDecodedBytes / sizeof(Decoded), 1);
  Decoded decoded[kRun];
  const int tiles = whole_units(rows, Decoded::kTileRows);
  for (int first = 0; first < blocks; first += kRun) {
    const int count = lesser(kRun, blocks - first);
    for (int i = 0; i < count; ++i) decoded[i].decode(panel[first + i]);
    // The tiles share the fetching of the next run, so that memory works while this one is multiplied.
    const std::int64_t share = count * sizeof(Packed) / tiles;
    const std::int64_t stride = whole_units(share, count * Decoded::kSteps);
    for_each_tile<Decoded>(rows, [&](int index, int first_row, int height) {
      add_block_tile<Arithmetic, Decoded>(height,
                                          {operands + first_row, decoded, first, count, sums + first_row,
                                           panel[first + count].bytes + index * share, stride});
    });
  }
}

template <typename Arithmetic>
void multiply_blocks(const ProductTask& task) {
  using Format = typename Arithmetic::Format;
  const Panels& weight = *task.weight;
  Floats sums[kMostProductRows][kPanelVectors];
  for (int done = 0; done < task.outputs; done += kPanelOutputs) {
    const int first_output = task.first_output + done;
    const auto* panel =
        reinterpret_cast<const PackedBlock<Arithmetic>*>(panel_of<Format>(weight, first_output));
    __builtin_memset(sums, 0, task.rows * sizeof sums[0]);
    add_panel<Arithmetic>(task.operands, task.rows, panel, whole_units(weight.inputs, Format::kInputs), sums);
    for (int row = 0; row < task.rows; ++row) {
      finish_row(reinterpret_cast<const float*>(sums[row]), weight, first_output,
                 lesser(kPanelOutputs, task.outputs - done), task.out + row * task.out_stride + done);
    }
  }
}

template <typename Arithmetic, typename Format = typename Arithmetic::Format>
constexpr ProductKernels block_products(decltype(ProductKernels::pack) pack = nullptr) {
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

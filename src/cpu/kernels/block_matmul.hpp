#pragma once

#include "cpu/kernels/block_readers.hpp"
#include "cpu/kernels/matmul.hpp"

// Matmuls of block-scaled weights. For a few rows (GEMV) the weights are decoded in registers as they are
// read. More rows (GEMM) share one decoded copy of a few blocks, in L1, and their tiles serve every format of
// an Arithmetic. Both add in the same order.
namespace cleave::cpu::CLEAVE_ISA {

template <typename Arithmetic>
struct DecodedRun {
  typename Arithmetic::Scales scales[Arithmetic::kGroups][kPanelVectors];
  Ints vectors[Arithmetic::kSteps][Arithmetic::kParts][kPanelVectors];
};

/// The reader of those.
template <typename Arith>
struct DecodedReader {
  using Arithmetic = Arith;
  struct Format {
    static constexpr int kRuns = 1;
    static constexpr std::int64_t kScaleBytes = 0;
    static constexpr std::int64_t kRunBytes = sizeof(DecodedRun<Arithmetic>);
  };
  static constexpr int kTileRows = Arithmetic::kTileRows;
  static constexpr int kUnrolledSteps = lesser(kStepUnroll, Arithmetic::kSteps / Arithmetic::kGroups);

  const DecodedRun<Arithmetic>& decoded() const {
    return *reinterpret_cast<const DecodedRun<Arithmetic>*>(block);
  }
  Ints weights(int /*run*/, std::int64_t step, int part, int first_vector, int v) const {
    return decoded().vectors[step][part][first_vector + v];
  }
  const auto& scales(int /*run*/, int group, int v) const { return decoded().scales[group][v]; }

  const std::byte* block;
};

template <typename Reader, typename Arithmetic = typename Reader::Arithmetic>
[[gnu::noinline, gnu::flatten]] void decode_block(const std::byte* __restrict block,
                                                  DecodedRun<Arithmetic>* __restrict out) {
  const Reader reader{block};
  for (int run = 0; run < Reader::Format::kRuns; ++run, ++out) {
    CLEAVE_UNROLLED for (int group = 0; group < Arithmetic::kGroups; ++group) {
      CLEAVE_UNROLLED for (int v = 0; v < kPanelVectors; ++v) out->scales[group][v] =
          reader.scales(run, group, v);
    }
    for_each_step<Reader::kUnrolledSteps * Arithmetic::kGroups>(Arithmetic::kSteps, [&](std::int64_t step) {
      CLEAVE_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
        CLEAVE_UNROLLED for (int part = 0; part < Arithmetic::kParts; ++part) {
          out->vectors[step][part][v] = reader.weights(run, step, part, 0, v);
        }
      }
    });
  }
}

constexpr int kPrefetchSteps = 4;

/// A few rows times some consecutive blocks of a panel.
struct BlockTile {
  const std::byte* const* activations;
  const std::byte* blocks;
  int first_run;  // in the activations
  int runs;
  Floats (*totals)[kPanelVectors];  // added to
  const std::byte* end;             // of the task's weights, up to which packed blocks prefetch
  const std::byte* ahead;  // decoded blocks prefetch from here on, so many bytes every kPrefetchSteps
  std::int64_t ahead_stride;
};

/// Adds one run's dots to `totals`, and calls `prefetch(step)` on the way.
template <typename Reader, int rows, int vectors, typename Prefetch,
          typename Arithmetic = typename Reader::Arithmetic>
[[gnu::always_inline]] inline void add_run(const Reader& reader, int run, int first_vector,
                                           const typename Arithmetic::ActivationRun* (&activations)[rows],
                                           Floats (&totals)[rows][vectors], const Prefetch& prefetch) {
  constexpr std::int64_t kGroupSteps = Arithmetic::kSteps / Arithmetic::kGroups;
  CLEAVE_UNROLLED for (int group = 0; group < Arithmetic::kGroups; ++group) {
    typename Arithmetic::Sum sums[rows][vectors];
    CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
      CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] =
          Arithmetic::start(*activations[r], group);
    }
    for_each_step<Reader::kUnrolledSteps>(kGroupSteps, [&](std::int64_t step) __attribute__((always_inline)) {
      step += group * kGroupSteps;
      prefetch(step);
      CLEAVE_UNROLLED for (int part = 0; part < Arithmetic::kParts; ++part) {
        Ints weights[vectors];
        CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) weights[v] =
            reader.weights(run, step, part, first_vector, v);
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
      const auto& scales = reader.scales(run, group, first_vector + v);
      CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
        totals[r][v] = Arithmetic::finish(sums[r][v], scales, *activations[r], group, totals[r][v]);
      }
    }
  }
}

/// Returns the end of them.
[[gnu::always_inline]] inline const std::byte* prefetch_lines(const std::byte* first, std::int64_t bytes) {
  const std::byte* end = opaque(first + bytes);
  do {
    prefetch_line(first);
  } while ((first += kLineBytes) < end);
  return end;
}

template <typename Reader, int rows, int vectors>
[[gnu::noinline, gnu::flatten]] void add_blocks(const BlockTile& tile, int first_vector) {
  using Format = typename Reader::Format;
  using ActivationRun = typename Reader::Arithmetic::ActivationRun;
  constexpr bool kIsPacked = Format::kScaleBytes > 0;
  if constexpr (vectors == kPanelVectors) first_vector = 0;  // tells the compiler so
  const ActivationRun* activations[rows];
  Floats totals[rows][vectors];
  CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
    activations[r] = reinterpret_cast<const ActivationRun*>(tile.activations[r]) + tile.first_run;
    CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) totals[r][v] = tile.totals[r][first_vector + v];
  }
  const int steps_before = first_vector / vectors * tile.runs * Reader::Arithmetic::kSteps;
  const std::byte* ahead = tile.ahead + steps_before / kPrefetchSteps * tile.ahead_stride;
  const std::byte* const end = tile.end;
  const std::byte* block = tile.blocks;
  for (int left = tile.runs; left > 0; left -= Format::kRuns, block = opaque(block + kBlockBytes<Format>)) {
    prefetch_stream<Format::kScaleBytes>(block, end);
    const Reader reader{block};
    for (int run = 0; run < Format::kRuns && run < left; ++run) {
      // Keeps totals that do not fit in memory. Otherwise g++ spills the sums of the inner loop instead.
      if constexpr (2 * rows * vectors + 4 >= kRegisters) asm volatile("" : "+m"(totals));
      const auto prefetch = [&](std::int64_t step) __attribute__((always_inline)) {
        constexpr std::int64_t kBytes = Format::kRunBytes / Reader::Arithmetic::kSteps;
        if constexpr (kIsPacked) {
          prefetch_stream<kBytes>(block + Format::kScaleBytes + run * Format::kRunBytes + step * kBytes, end);
        } else if (step % kPrefetchSteps == 0) {
          ahead = prefetch_lines(ahead, tile.ahead_stride);
        }
      };
      add_run(reader, run, first_vector, activations, totals, prefetch);
      CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) activations[r] = opaque(activations[r] + 1);
    }
  }
  CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
    CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) tile.totals[r][first_vector + v] = totals[r][v];
  }
}

template <typename Reader, int min_rows, int rows = Reader::kTileRows>
void add_block_tile(int row_count, const BlockTile& tile) {
  if constexpr (rows > min_rows) {
    if (row_count < rows) return add_block_tile<Reader, min_rows, rows - 1>(row_count, tile);
  }
  constexpr int kVectors = kPanelVectors / passes_for(rows);
  for (int first = 0; first < kPanelVectors; first += kVectors)
    add_blocks<Reader, rows, kVectors>(tile, first);
}

template <typename Reader>
void add_part(const std::byte* const* activations, int rows, const PanelPart& part,
              Floats (*totals)[kPanelVectors]) {
  using Format = typename Reader::Format;
  using Arithmetic = typename Reader::Arithmetic;
  const int before = part.first_input / Arithmetic::kInputs;
  const int runs = ceil_div(part.inputs, Arithmetic::kInputs);
  const auto block_of = [&](int run) { return part.data + run / Format::kRuns * kBlockBytes<Format>; };
  const std::byte* end = part.task_end;
  if constexpr (Reader::kTileRows > 0) {
    if (rows <= Reader::kTileRows) {
      // A second pass reads its weights from the cache, so passes are kept short to keep memory busy.
      constexpr int kPassBytes = 2048;
      const int pass =
          passes_for(rows) > 1 ? ceil_div(kPassBytes, kBlockBytes<Format>) * Format::kRuns : runs;
      for (int first = 0; first < runs; first += pass) {
        add_block_tile<Reader, 1>(
            rows, {activations, block_of(first), before + first, lesser(pass, runs - first), totals, end});
      }
      return;
    }
  }

  constexpr int kDecodedBytes = 20 << 10;
  constexpr int kBlocks = greater<int>(kDecodedBytes / (Format::kRuns * sizeof(DecodedRun<Arithmetic>)), 1);
  constexpr int kRuns = kBlocks * Format::kRuns;
  constexpr int kMinRows = lesser(Reader::kTileRows + 1, (Arithmetic::kTileRows + 1) / 2);
  DecodedRun<Arithmetic> decoded[kRuns];
  // The tiles share the fetching of the next blocks, so that memory works while these are multiplied.
  const int tiles = ceil_div(rows, Arithmetic::kTileRows);
  const int share = kBlocks * kBlockBytes<Format> / tiles;
  const int passes = passes_for(ceil_div(rows, tiles));
  const int stride = ceil_div(share * kPrefetchSteps, passes * kRuns * Arithmetic::kSteps);
  for (int first = 0; first < runs; first += kRuns) {
    const int count = lesser(kRuns, runs - first);
    for (int run = 0; run < count; run += Format::kRuns)
      decode_block<Reader>(block_of(first + run), decoded + run);
    for_each_tile<Arithmetic>(rows, [&](std::int64_t index, int first_row, int height) {
      add_block_tile<DecodedReader<Arithmetic>, kMinRows>(
          height, {activations + first_row, reinterpret_cast<const std::byte*>(decoded), before + first,
                   count, totals + first_row, end, block_of(first + kRuns) + index * share, stride});
    });
  }
}

template <typename Reader>
void multiply_blocks(const MatmulTask& task) {
  Floats sums[kMaxMatmulRows][kPanelVectors];
  for_each_part<block_panel_bytes<typename Reader::Format>>(task, [&](const PanelPart& part) {
    __builtin_memset(sums, 0, task.rows * sizeof sums[0]);
    add_part<Reader>(task.activations, task.rows, part, sums);
    epilogue(sums, task, part, 0, task.rows);
  });
}

/// For a reader of float32.
template <typename Reader>
void unpack_blocks(const Panels& weight, int output, float scale, float* row) {
  using Format = typename Reader::Format;
  using Arithmetic = typename Reader::Arithmetic;
  const std::byte* block = panel_of<Format>(weight, output);
  const int v = output % kPanelOutputs / kLanes;
  DecodedRun<Arithmetic> runs[Format::kRuns];
  for (int first = 0; first < weight.inputs; first += Format::kInputs, block += kBlockBytes<Format>) {
    decode_block<Reader>(block, runs);
    for (int input = 0; input < lesser(Format::kInputs, weight.inputs - first); ++input) {
      const auto& [scales, vectors] = runs[input / Arithmetic::kInputs];
      const Ints values =
          vectors[input % Arithmetic::kInputs / Arithmetic::kParts][input % Arithmetic::kParts][v];
      *row++ = (bits_as<Floats>(values) * scales[0][v])[output % kLanes] * weight.scales[output] * scale;
    }
  }
}

/// `Exact` is the same format's reader of float32.
template <typename Reader, typename Exact>
constexpr MatmulKernels block_matmul(decltype(MatmulKernels::pack) pack) {
  using Arithmetic = typename Reader::Arithmetic;
  return {block_panel_bytes<typename Reader::Format>,
          pack,
          pack_blocks<typename Reader::Format>,
          unpack_blocks<Exact>,
          kBlockInputs / Arithmetic::kInputs * sizeof(typename Arithmetic::ActivationRun),
          Reader::kPackRow,
          Reader::kPackInt8Row,
          multiply_blocks<Reader>};
}

}  // namespace cleave::cpu::CLEAVE_ISA

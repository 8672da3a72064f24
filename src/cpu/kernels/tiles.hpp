#pragma once

#include "cpu/kernel_table.hpp"
#include "cpu/kernels/rows.hpp"

// The microkernels: a few rows times one panel, with the sums in registers. Weights and attention both use
// them. An Arithmetic says how activations are packed and multiplied for one format of weights.
namespace cleave::cpu::CLEAVE_ISA {

constexpr int kLineBytes = 64;

struct Tile {
  const std::byte* const* activations;  // each aligned to four bytes
  const std::byte* panel;
  int steps;                 // groups of inputs
  float* sums;               // [rows, kPanelOutputs], added to
  std::int64_t sums_stride;  // kPanelOutputs for integer matmuls
  const std::byte* ahead;    // prefetched from here on, a line at every step
  std::int64_t ahead_stride = kLineBytes;
  /// Set if the panel is yet to come from memory: the end of what will be read in one stream with it.
  const std::byte* uncached_end = nullptr;
};

// g++ takes a function that only prefetches for one that does nothing, and drops calls to it.
[[gnu::always_inline]] inline void prefetch_line(const void* address) { __builtin_prefetch(address, 0, 2); }

constexpr int kPrefetchPageBytes = 4096;  // a processor keeps only so many lines of one such page in flight
constexpr int kPrefetchPages = 8;
constexpr int kEighthBytes = kPrefetchPageBytes / kPrefetchPages;

/// What to prefetch while reading `address`. To keep several pages in flight, each eighth of a page looks a
/// different distance ahead: the first eight pages, and the last one page. Every line is still fetched once.
inline const std::byte* prefetch_target(const std::byte* address) {
  const std::int64_t offset = reinterpret_cast<std::uintptr_t>(address) & (kPrefetchPageBytes - kEighthBytes);
  return address + kPrefetchPages * (kPrefetchPageBytes - offset);
}

/// Prefetches for a step that reads `groups`, in a stream that stops at `end`.
template <std::int64_t step_bytes>
[[gnu::always_inline]] inline void prefetch_stream(const std::byte* groups, const std::byte* end) {
  CLEAVE_UNROLLED for (int done = 0; done < step_bytes; done += kLineBytes) {
    if (const std::byte* target = prefetch_target(groups + done); target < end) __builtin_prefetch(target);
  }
}

/// Prefetches the lines that steps before `begin` would have. A short task would wait for most of its own.
[[gnu::always_inline]] inline void start_stream(const std::byte* begin, const std::byte* end) {
  const std::byte* first = begin - reinterpret_cast<std::uintptr_t>(begin) % kEighthBytes;
  for (int before = kPrefetchPages * kPrefetchPageBytes; before >= 0; before -= kEighthBytes) {
    const std::byte* target = prefetch_target(first - before);
    if (target < first || target >= end) continue;
    CLEAVE_UNROLLED for (int done = 0; done < kEighthBytes; done += kLineBytes)
        __builtin_prefetch(target + done);
  }
}

/// The 256-bit tiles take several instructions for each dot, so a loop's own counting slows them.
constexpr int kStepUnroll = kLanes == 8 ? 4 : 1;

/// Calls `visit(step)` for each step, in a loop that is unrolled `run` times.
template <int run, typename Visit>
[[gnu::always_inline]] inline void for_each_step(std::int64_t steps, const Visit& visit) {
  const std::int64_t whole = steps / run * run;
  for (std::int64_t step = 0; step < whole; step += run) {
    CLEAVE_UNROLLED for (int i = 0; i < run; ++i) visit(step + i);
  }
  for (std::int64_t step = whole; step < steps; ++step) visit(step);
}

/// Calls `visit(step, groups)` for `steps` steps of a tile, counted from its step `first`, and prefetches on
/// the way.
template <typename Format, int run, typename Visit>
[[gnu::always_inline]] inline void walk_panel(const Tile& tile, std::int64_t first, int steps,
                                              const Visit& visit) {
  const std::byte* start = tile.panel + first * kStepBytes<Format>;
  const std::byte* ahead = tile.ahead + first * tile.ahead_stride;
  const auto add_step = [&](std::int64_t step) __attribute__((always_inline)) {
    prefetch_line(ahead);
    ahead += tile.ahead_stride;
    visit(step, start + step * kStepBytes<Format>);
  };
  // Two loops, as a branch in one would take turns on the multipliers' ports.
  if (tile.uncached_end == nullptr) return for_each_step<run>(steps, add_step);
  for_each_step<run>(steps, [&](std::int64_t step) __attribute__((always_inline)) {
    prefetch_stream<kStepBytes<Format>>(start + step * kStepBytes<Format>, tile.uncached_end);
    add_step(step);
  });
}

/// Hides where a pointer comes from. Otherwise g++ holds the addresses that follow from it, or their values,
/// across the inner loop, and spills them.
template <typename T>
[[gnu::always_inline]] inline T* opaque(T* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

/// Loads a tile's sums, lets `add_step(step, groups, sums)` add to them, and stores them.
template <typename Format, int rows, int vectors, typename AddStep>
[[gnu::always_inline]] inline void accumulate(const Tile& tile, const AddStep& add_step) {
  const auto offset = [&](int r, int v) { return r * tile.sums_stride + std::int64_t{v} * kLanes; };
  Floats sums[rows][vectors];
  CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
    CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] = load<Floats>(tile.sums + offset(r, v));
  }
  walk_panel<Format, ceil_div(kStepUnroll, 2)>(
      tile, 0, tile.steps, [&](std::int64_t step, const std::byte* groups) { add_step(step, groups, sums); });
  float* out = opaque(tile.sums);
  CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
    CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) store(out + offset(r, v), sums[r][v]);
  }
}

/// Activations that are packed by rounding them to `Rounded`.
template <typename Rounded>
struct RoundedActivations {
  using Activation = Rounded;
  static constexpr int kTileRows = 6;
  static constexpr int kActivationBlockBytes = kBlockInputs * kElementBytes<Activation>;
  // NOLINTNEXTLINE(readability-identifier-naming): as the function
  static constexpr std::nullptr_t pack_int8_row = nullptr;

  static void pack_row(const float* row, int count, std::byte* activation) {
    narrow_row<Activation>(row, count, activation);
    const int padding = ceil_div(count, Int8::kDepth) * Int8::kDepth - count;  // to the deepest group
    if (padding > 0) {
      __builtin_memset(activation + count * kElementBytes<Activation>, 0,
                       padding * kElementBytes<Activation>);
    }
  }
};

/// Widens the weights and multiplies in float32.
template <typename Stored>
struct FloatArithmetic : RoundedActivations<Float32> {
  using Format = Stored;

  /// One step, for a Format that needs no widening.
  static Floats dot(Ints weights, Ints inputs, Floats sums) {
    return multiply_add(bits_as<Floats>(weights), bits_as<Floats>(inputs), sums);
  }

  template <int rows, int vectors>
  static void add(const Tile& tile) {
    accumulate<Format, rows, vectors>(
        tile, [&](std::int64_t step, const std::byte* groups, Floats(&sums)[rows][vectors]) {
          CLEAVE_UNROLLED for (int i = 0; i < Format::kDepth; ++i) {
            Floats weights[vectors];
            CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) {
              weights[v] = Format::column(groups + v * kGroupBytes<Format> * kLanes, i);
            }
            CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
              const Floats input =
                  splat(load_aligned<float>(tile.activations[r] + (step * Format::kDepth + i) * 4));
              CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) {
                sums[r][v] = multiply_add(weights[v], input, sums[r][v]);
              }
            }
          }
        });
  }
};

/// One step of a matmul whose activations have the weights' type, so that a group is one 32-bit word.
template <typename Sum, int rows, int vectors, typename Dot>
[[gnu::always_inline]] inline void add_dots(const std::byte* groups, const std::byte* const* activations,
                                            std::int64_t offset, Sum (&sums)[rows][vectors], Dot dot) {
  Ints weights[vectors];
  CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) weights[v] = load<Ints>(groups + v * sizeof(Ints));
  CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) {
    const Ints inputs = splat(load_aligned<std::int32_t>(activations[r] + offset));
    CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] = dot(weights[v], inputs, sums[r][v]);
  }
}

#ifdef CLEAVE_HAS_BFLOAT16_DOT
struct Bfloat16Arithmetic : RoundedActivations<Bfloat16> {
  using Format = Bfloat16;

  static Floats dot(Ints weights, Ints inputs, Floats sums) { return dot_bfloat16(weights, inputs, sums); }

  template <int rows, int vectors>
  static void add(const Tile& tile) {
    accumulate<Format, rows, vectors>(
        tile, [&](std::int64_t step, const std::byte* groups, Floats(&sums)[rows][vectors]) {
          add_dots(groups, tile.activations, step * 4, sums, dot_bfloat16);
        });
  }
};
#else
using Bfloat16Arithmetic = FloatArithmetic<Bfloat16>;
#endif

/// A tile whose sums do not fit in the registers makes two passes, each over half of a panel.
constexpr int passes_for(int rows) { return (rows + 2) * kPanelVectors <= kRegisters ? 1 : 2; }

template <typename Arithmetic, int rows, int vectors>
[[gnu::noinline, gnu::flatten]] void add_vectors(const Tile& given) {
  // A copy, so that the compiler knows that stores through `sums` cannot change it. Passed by value, it would
  // be copied with wide loads, which must wait until every store before them has reached the cache.
  Tile tile = given;
  const std::byte* activations[rows];
  CLEAVE_UNROLLED for (int r = 0; r < rows; ++r) activations[r] = tile.activations[r];
  tile.activations = activations;
  for (int first = 0; first < kPanelVectors; first += vectors) {
    Arithmetic::template add<rows, vectors>(tile);
    tile.panel += vectors * kGroupBytes<typename Arithmetic::Format> * kLanes;
    tile.sums += std::int64_t{vectors} * kLanes;
    tile.ahead += tile.steps * tile.ahead_stride;
    tile.uncached_end = nullptr;
  }
}

/// Multiplies `row_count` rows, at most kTileRows, by the whole width of a panel, and adds to the sums.
template <typename Arithmetic, int rows = Arithmetic::kTileRows>
void add_tile(int row_count, const Tile& tile) {
  if constexpr (rows > 1) {
    if (row_count < rows) return add_tile<Arithmetic, rows - 1>(row_count, tile);
  }
  add_vectors<Arithmetic, rows, kPanelVectors / passes_for(rows)>(tile);
}

/// Calls `visit(index, first_row, rows)` for tiles of nearly equal height: a thin last one would be slow.
template <typename Arithmetic, typename Visit>
inline void for_each_tile(int rows, const Visit& visit) {
  const int tiles = ceil_div(rows, Arithmetic::kTileRows);
  for (int index = 0, first = 0; index < tiles; ++index) {
    const int height = ceil_div(rows - first, tiles - index);
    visit(index, first, height);
    first += height;
  }
}

}  // namespace cleave::cpu::CLEAVE_ISA

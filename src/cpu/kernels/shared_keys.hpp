#pragma once

#include <type_traits>

#include "cpu/kernels/tiles.hpp"

// Attention where many heads share each key, as in MLA and the indexer. The queries are packed as a panel, so
// heads lie along the lanes: keys are read in place, in any selection, and the softmax never crosses lanes.
namespace cleave::cpu::CLEAVE_ISA {

template <typename Arithmetic, typename Stored>
class SharedKeyBlocks {
  using Format = typename Arithmetic::Format;
  using Element = typename Format::Element;
  static constexpr bool kWidensKeys = !std::is_same_v<Format, Stored>;
  static constexpr int kBlockKeys = 64 * Format::kDepth;
  static constexpr int kMaxTileKeys = 8;
  static_assert(Arithmetic::kTileRows <= kMaxTileKeys);

  struct Block {
    Floats scores[kBlockKeys][kPanelVectors];
    Element weights[kPanelOutputs][kBlockKeys];
    Floats values[kBlockKeys / Format::kDepth][kPanelVectors];  // one panel of them
    const std::byte* weight_rows[kPanelOutputs];
  };

 public:
  static std::int64_t scratch_bytes(int cols) {
    return sizeof(Block) + (kPanelOutputs + kMaxTileKeys) * padded(cols) * sizeof(float);
  }

  static void attend(const LatentTask& task) { SharedKeyBlocks(task.rows).attend_to_all(task); }

  static void score(const SharedKeys& rows, const float* weights, float* scores) {
    SharedKeyBlocks self(rows);
    Floats head_weights[kPanelVectors] = {};
    __builtin_memcpy(head_weights, weights, rows.query_count * sizeof(float));
    for (int first = 0; first < rows.key_count; first += kBlockKeys) {
      for (int key = 0, keys = self.multiply_keys(first); key < keys; ++key) {
        Floats sum{};
        CLEAVE_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
          const Floats dots = self.block_.scores[key][v];
          sum = multiply_add(keep_overflow(dots, greater(dots, Floats{})), head_weights[v], sum);
        }
        scores[first + key] += sum_of_lanes(sum);
      }
    }
  }

 private:
  explicit SharedKeyBlocks(const SharedKeys& rows)
      : rows_(rows),
        stride_(padded(rows.cols)),
        block_(*reinterpret_cast<Block*>(rows.scratch)),
        queries_(rows.scratch + sizeof(Block)),
        key_copies_(reinterpret_cast<float*>(queries_) + kPanelOutputs * stride_) {
    if (rows.has_packed_queries) return;
    for (int first = 0; first < (takes_whole_panel() ? kPanelOutputs : rows.query_count); first += kLanes)
      pack_queries(first);
  }

  /// Few queries are multiplied a vector at a time, and each vector lies in one piece, which L1 can hold.
  bool takes_whole_panel() const { return rows_.query_count > kPanelOutputs / 2; }

  /// Transposes one vector's queries into the panel. Spare lanes repeat the last query.
  [[gnu::flatten]] void pack_queries(int first) {
    constexpr int kSquareCols = kLanes * Format::kDepth;
    for (int col = 0; col < rows_.cols; col += kSquareCols) {
      typename Format::Plain parts[kLanes][Format::kDepth];
      for (int lane = 0; lane < kLanes; ++lane) {
        const float* query = rows_.queries[lesser(first + lane, rows_.query_count - 1)];
        CLEAVE_UNROLLED for (int part = 0, at = col; part < Format::kDepth; ++part, at += kLanes) {
          parts[lane][part] = Format::narrow(
              at < rows_.cols ? load_lanes<Floats>(query + at, lesser(kLanes, rows_.cols - at)) : Floats{});
        }
      }
      Words square[kLanes];
      __builtin_memcpy(square, parts, sizeof square);
      transpose(square);
      const std::int64_t step_bytes = takes_whole_panel() ? kStepBytes<Format> : std::int64_t{sizeof(Words)};
      std::byte* groups = takes_whole_panel() ? queries_ + packed_offset<Format>(rows_.cols, first, col)
                                              : vector_of_queries(first) + col / Format::kDepth * step_bytes;
      for (int step = 0; step < kLanes; ++step) store(groups + step * step_bytes, square[step]);
    }
  }

  std::byte* vector_of_queries(int first) const { return queries_ + first * stride_ * sizeof(float); }

  /// The scores of a tile of keys for one vector of queries, summed in the order of `add_tile`.
  [[gnu::noinline]] void multiply_one_vector(const std::byte* const* keys, int first_key, int first_query) {
    Floats sums[kMaxTileKeys] = {};
    const std::byte* groups = vector_of_queries(first_query);
    for (std::int64_t step = 0, steps = ceil_div(rows_.cols, Format::kDepth); step < steps; ++step) {
      const auto queries = load<Ints>(groups + step * sizeof(Ints));
      CLEAVE_UNROLLED for (int r = 0; r < kMaxTileKeys; ++r) sums[r] =
          Arithmetic::dot(queries, splat(load_aligned<std::int32_t>(keys[r] + step * 4)), sums[r]);
    }
    CLEAVE_UNROLLED for (int r = 0; r < kMaxTileKeys; ++r)
        block_.scores[first_key + r][first_query / kLanes] = sums[r];
  }

  /// Whole panels and one more cache line, so that rows do not compete for one cache set.
  static std::int64_t padded(int cols) {
    return std::int64_t{ceil_div(cols, kPanelOutputs)} * kPanelOutputs + 16;
  }

  /// A key as a tile's `row`. It is copied if it is of another type, or ends in half a group. Rows past the
  /// last key repeat it.
  const std::byte* prepare_key(int index, int row) const {
    const auto key_at = [&](int wanted) { return rows_.keys[lesser(wanted, rows_.key_count - 1)]; };
    for (int done = 0; done < rows_.cols * kElementBytes<Stored>; done += kLineBytes)
      prefetch_line(key_at(index + kMaxTileKeys) + done);
    float* copy = key_copies_ + row * stride_;
    if constexpr (kWidensKeys) {
      widen_row<Stored>(key_at(index), rows_.cols, copy);
    } else {
      if (rows_.cols % Format::kDepth == 0) return key_at(index);
      copy[rows_.cols / Format::kDepth] = 0;
      __builtin_memcpy(copy, key_at(index), rows_.cols * kElementBytes<Format>);
    }
    return reinterpret_cast<const std::byte*>(copy);
  }

  /// Fills the block's scores, and returns how many keys it has.
  int multiply_keys(int first) {
    const int keys = lesser(kBlockKeys, rows_.key_count - first);
    __builtin_memset(block_.scores, 0, keys * sizeof block_.scores[0]);
    const std::byte* tile[kMaxTileKeys];
    if (takes_whole_panel()) {
      for_each_tile<Arithmetic>(keys, [&](int /*index*/, int key, int height) {
        for (int row = 0; row < height; ++row) tile[row] = prepare_key(first + key + row, row);
        add_tile<Arithmetic>(height,
                             {tile, queries_, ceil_div(rows_.cols, Format::kDepth),
                              reinterpret_cast<float*>(block_.scores[key]), kPanelOutputs, queries_, 0});
      });
      return keys;
    }
    for (int key = 0; key < keys; key += kMaxTileKeys) {
      for (int row = 0; row < kMaxTileKeys; ++row) tile[row] = prepare_key(first + key + row, row);
      for (int query = 0; query < rows_.query_count; query += kLanes) multiply_one_vector(tile, key, query);
    }
    return keys;
  }

  void attend_to_all(const LatentTask& task) {
    const int queries = rows_.query_count;
    __builtin_memcpy(visible_, task.visible, queries * sizeof(int));
    __builtin_memcpy(peaks_, task.sinks, queries * sizeof(float));
    for (int v = 0; v < kPanelVectors; ++v) {
      totals_[v] = peaks_[v] < -__FLT_MAX__ ? Floats{} : splat(1.0F);
      peaks_[v] = greater(peaks_[v], splat(-__FLT_MAX__));
    }
    out_ = task.out;
    __builtin_memset(out_.sums, 0, queries * out_.stride * sizeof(float));
    for (int query = 0; query < queries; ++query) {
      block_.weight_rows[query] = reinterpret_cast<const std::byte*>(block_.weights[query]);
    }

    for (int first = 0; first < rows_.key_count; first += kBlockKeys) {
      const int keys = multiply_keys(first);
      for (int v = 0; v * kLanes < queries; ++v) online_softmax(v, first, keys, task.scale);
      for (int col = 0; col < task.value_cols; col += kPanelOutputs)
        add_values(task, rows_.keys + first, keys, col);
    }

    for (int query = 0; query < queries; ++query)
      out_.masses[query] = {peaks_[query / kLanes][query % kLanes], totals_[query / kLanes][query % kLanes]};
  }

  /// Converts the scores of one vector of queries to weights. A key that is masked for a query changes no bit
  /// of its state, so it does not matter which tokens share a panel.
  void online_softmax(int v, int first, int keys, float scale) {
    Floats peak = peaks_[v];
    for (int key = 0; key < keys; ++key) {
      Floats& score = block_.scores[key][v];
      score = first + key < visible_[v] ? score * scale : splat(-__builtin_inff());
      peak = greater(score, peak);
    }
    const Floats rescale = exponential(peaks_[v] - peak);
    peaks_[v] = peak;
    for (int lane = 0; first > 0 && lane < lesser(kLanes, rows_.query_count - v * kLanes); ++lane) {
      if (rescale[lane] == 1) continue;
      for (float *sum = out_.sums + (v * kLanes + lane) * out_.stride, *end = sum + out_.stride; sum < end;
           sum += kLanes) {
        store(sum, load<Floats>(sum) * rescale[lane]);
      }
    }

    Floats total = totals_[v] * rescale;
    const auto weight_of = [&](int key) {
      const Floats weight = key < keys ? exponential(block_.scores[key][v] - peak) : Floats{};
      total += weight;
      return Format::narrow(weight);
    };
    for (int key = 0; key < keys; key += Format::kDepth) {
      const Words groups = group(key, weight_of);
      for (int lane = 0; lane < kLanes; ++lane) store(&block_.weights[v * kLanes + lane][key], groups[lane]);
    }
    totals_[v] = total;
  }

  /// Adds the block's weighted values, for one panel of columns.
  void add_values(const LatentTask& task, const std::byte* const* rows, int keys, int first_col) {
    const int value_cols = task.value_cols;
    const std::int64_t offset_bytes = task.value_offset * kElementBytes<Stored>;
    for (int key = 0; key < keys; key += Format::kDepth) {
      CLEAVE_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
        const int col = first_col + v * kLanes;
        const Words groups = group(key, [&](int member) {
          if (member >= keys || col >= value_cols) return typename Format::Plain{};
          if constexpr (kWidensKeys) {
            return load_widened<Stored>(rows[member] + offset_bytes, col, lesser(kLanes, value_cols - col));
          } else {
            return load_lanes<typename Format::Plain>(
                rows[member] + offset_bytes + col * kElementBytes<Format>, lesser(kLanes, value_cols - col));
          }
        });
        store(&block_.values[key / Format::kDepth][v], groups);
      }
    }
    const auto* panel = reinterpret_cast<const std::byte*>(block_.values);
    for_each_tile<Arithmetic>(rows_.query_count, [&](int /*index*/, int query, int height) {
      add_tile<Arithmetic>(height, {block_.weight_rows + query, panel, ceil_div(keys, Format::kDepth),
                                    out_.sums + query * out_.stride + first_col, out_.stride, panel});
    });
  }

  /// Interleaves `of(key)` for the keys of one group.
  template <typename Of>
  [[gnu::always_inline]] static Words group(int key, const Of& of) {
    if constexpr (Format::kDepth == 1) {
      return bits_as<Words>(of(key));
    } else {
      const auto low = __builtin_convertvector(of(key), Words);
      return low | __builtin_convertvector(of(key + 1), Words) << 16;
    }
  }

  const SharedKeys& rows_;
  std::int64_t stride_;
  Block& block_;
  std::byte* queries_;
  float* key_copies_;
  SplitKvPartial out_{};
  Ints visible_[kPanelVectors] = {};
  Floats peaks_[kPanelVectors] = {};
  Floats totals_[kPanelVectors] = {};
};

template <typename Arithmetic, typename Stored, typename Blocks = SharedKeyBlocks<Arithmetic, Stored>>
constexpr SharedKeyKernels kSharedKeys = {Blocks::scratch_bytes, Blocks::attend, Blocks::score};

}  // namespace cleave::cpu::CLEAVE_ISA

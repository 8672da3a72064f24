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

  struct Block {
    Floats scores[kBlockKeys][kPanelVectors];
    Element weights[kPanelOutputs][kBlockKeys];
    Floats values[kBlockKeys / Format::kDepth][kPanelVectors];  // one panel of them
    const std::byte* keys[kBlockKeys];
    const std::byte* weight_rows[kPanelOutputs];
  };

 public:
  static std::int64_t scratch_bytes(int cols) {
    return sizeof(Block) + (2 * kPanelOutputs + kBlockKeys) * padded(cols) * sizeof(float);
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
        sums_(reinterpret_cast<float*>(queries_) + kPanelOutputs * stride_),
        key_copies_(sums_ + kPanelOutputs * stride_) {
    if (rows.query_count < kPanelOutputs) __builtin_memset(queries_, 0, panel_bytes<Format>(rows.cols));
    for (int query = 0; query < rows.query_count; ++query) {
      pack_output<Format>(rows.queries[query], rows.cols, 1, query, queries_);
    }
  }

  /// Whole panels and one more cache line, so that rows do not compete for one cache set.
  static std::int64_t padded(int cols) {
    return std::int64_t{ceil_div(cols, kPanelOutputs)} * kPanelOutputs + 16;
  }

  /// For keys that cannot be multiplied where they are: of another type, or ending in half a group.
  const std::byte* copy_of_key(int key) const {
    float* copy = key_copies_ + key * stride_;
    if constexpr (kWidensKeys) {
      widen_row<Stored>(block_.keys[key], rows_.cols, copy);
    } else {
      copy[rows_.cols / Format::kDepth] = 0;
      __builtin_memcpy(copy, block_.keys[key], rows_.cols * kElementBytes<Format>);
    }
    return reinterpret_cast<const std::byte*>(copy);
  }

  /// Fills the block's keys and scores, and returns how many there are.
  int multiply_keys(int first) {
    const int keys = lesser(kBlockKeys, rows_.key_count - first);
    for (int key = 0; key < keys; ++key) {
      block_.keys[key] = rows_.keys[first + key];
      if (kWidensKeys || rows_.cols % Format::kDepth != 0) block_.keys[key] = copy_of_key(key);
      CLEAVE_UNROLLED for (Floats& score : block_.scores[key]) score = Floats{};
    }
    for_each_tile<Arithmetic>(keys, [&](int /*index*/, int key, int height) {
      const std::byte* ahead = rows_.keys[lesser(first + key + height, rows_.key_count - 1)];
      add_tile<Arithmetic>(height, {block_.keys + key, queries_, ceil_div(rows_.cols, Format::kDepth),
                                    reinterpret_cast<float*>(block_.scores[key]), kPanelOutputs, ahead});
    });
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
    __builtin_memset(sums_, 0, queries * stride_ * sizeof(float));
    for (int query = 0; query < queries; ++query) {
      block_.weight_rows[query] = reinterpret_cast<const std::byte*>(block_.weights[query]);
    }

    for (int first = 0; first < rows_.key_count; first += kBlockKeys) {
      const int keys = multiply_keys(first);
      for (int v = 0; v * kLanes < queries; ++v) online_softmax(v, first, keys, task.scale);
      for (int col = 0; col < task.value_cols; col += kPanelOutputs) add_values(keys, col, task.value_cols);
    }

    for (int query = 0; query < queries; ++query) {
      task.masses[query] = {peaks_[query / kLanes][query % kLanes], totals_[query / kLanes][query % kLanes]};
      const float scale = 1 / task.masses[query].total;
      for_each_vector(task.value_cols, [&](int first, int lanes) {
        store_lanes(task.results[query] + first, lanes,
                    load<Floats>(sums_ + query * stride_ + first) * scale);
      });
    }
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
      for (float *sum = sums_ + (v * kLanes + lane) * stride_, *end = sum + stride_; sum < end;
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
  void add_values(int keys, int first_col, int value_cols) {
    for (int key = 0; key < keys; key += Format::kDepth) {
      CLEAVE_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
        const int col = first_col + v * kLanes;
        const Words groups = group(key, [&](int member) {
          if (member >= keys || col >= value_cols) return typename Format::Plain{};
          return load_lanes<typename Format::Plain>(block_.keys[member] + col * kElementBytes<Format>,
                                                    lesser(kLanes, value_cols - col));
        });
        store(&block_.values[key / Format::kDepth][v], groups);
      }
    }
    const auto* panel = reinterpret_cast<const std::byte*>(block_.values);
    for_each_tile<Arithmetic>(rows_.query_count, [&](int /*index*/, int query, int height) {
      add_tile<Arithmetic>(height, {block_.weight_rows + query, panel, ceil_div(keys, Format::kDepth),
                                    sums_ + query * stride_ + first_col, stride_, panel});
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
  float* sums_;
  float* key_copies_;
  Ints visible_[kPanelVectors] = {};
  Floats peaks_[kPanelVectors] = {};
  Floats totals_[kPanelVectors] = {};
};

template <typename Arithmetic, typename Stored, typename Blocks = SharedKeyBlocks<Arithmetic, Stored>>
constexpr SharedKeyKernels kSharedKeys = {Blocks::scratch_bytes, Blocks::attend, Blocks::score};

}  // namespace cleave::cpu::CLEAVE_ISA

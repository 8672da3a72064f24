#pragma once

#include "cpu/kernels/tiles.hpp"
#include "tensor/page.hpp"

// Flash attention: an online softmax over one page of keys at a time. A page holds its keys and its values as
// two packed matrices, so both matmuls run on the tiles that weights use.
namespace cleave::cpu::CLEAVE_ISA {

static_assert(kPageTokens % kPanelOutputs == 0);

/// Keys are [kPageTokens outputs, head_dim inputs], and values the transpose.
template <typename Format>
std::int64_t key_bytes(int head_dim) {
  return kPageTokens / kPanelOutputs * panel_bytes<Format>(head_dim);
}

template <typename Format>
std::int64_t head_bytes(int head_dim) {
  return key_bytes<Format>(head_dim) + ceil_div(head_dim, kPanelOutputs) * panel_bytes<Format>(kPageTokens);
}

template <typename Format>
void store_token(const float* key, const float* value, int head_dim, int slot, std::byte* head) {
  pack_output<Format>(key, head_dim, 1, slot, head);
  std::byte* values = head + key_bytes<Format>(head_dim);
  for_each_vector(head_dim, [&](int first, int lanes) {
    const auto narrowed = Format::narrow(load_lanes<Floats>(value + first, lanes));
    if constexpr (Format::kDepth == 1) {
      store(values + packed_offset<Format>(kPageTokens, first, slot), narrowed);
    } else {
      // A pair's first token clears the second: a weight of zero would not cancel an earlier owner's NaN.
      std::byte* pairs = values + packed_offset<Format>(kPageTokens, first, slot - slot % 2);
      const auto words = __builtin_convertvector(narrowed, Words);
      store(pairs, slot % 2 == 0 ? words : (load<Words>(pairs) & 0xFFFF) | words << 16);
    }
  });
}

/// The online softmax of one query head of one token. Its weighted sum of values lies apart.
struct QueryState {
  Floats total;  // of the weights, lane by lane
  float peak;
  int first_key;
  int end_key;
};

template <typename Arithmetic>
class Attention {
  using Format = typename Arithmetic::Format;
  using Activation = typename Arithmetic::Activation;
  static constexpr int kTileRows = Arithmetic::kTileRows;
  static constexpr int kPageVectors = kPageTokens / kLanes;

 public:
  static std::int64_t scratch_bytes(int tokens, int heads, int head_dim) {
    const std::int64_t row_bytes = sizeof(QueryState) + sizeof(float) * padded(head_dim);
    return row_bytes * tokens * heads;
  }

  static void attend(const AttentionTask& task) { Attention(task).run(); }

 private:
  explicit Attention(const AttentionTask& task)
      : task_(task),
        rows_(task.tokens * task.heads),
        stride_(padded(task.head_dim)),
        states_(reinterpret_cast<QueryState*>(task.scratch)),
        queries_(reinterpret_cast<float*>(states_ + rows_)) {}

  static std::int64_t padded(int head_dim) {
    return std::int64_t{ceil_div(head_dim, kPanelOutputs)} * kPanelOutputs;
  }

  std::byte* query(int row) const { return reinterpret_cast<std::byte*>(queries_ + row * stride_); }
  float* sums(int row) const { return task_.out.sums + row * task_.out.stride; }
  const std::byte* page_at(int index) const { return task_.cache + task_.pages[index] * task_.page_bytes; }

  void run() {
    for (int row = 0; row < rows_; ++row) start_row(row);
    const int last_page = (states_[rows_ - 1].end_key - 1) / kPageTokens;
    const int end_page = lesser(last_page + 1, task_.end_page);
    for (int page = greater(states_[0].first_key / kPageTokens, task_.first_page); page < end_page; ++page) {
      const std::byte* next = page_at(lesser(page + 1, last_page));
      for_each_tile<Arithmetic>(rows_, [&](int index, int first_row, int rows) {
        add_page(page, first_row, rows, next + index % kPanelVectors * key_bytes<Format>(task_.head_dim) / 4);
      });
    }
    for (int row = 0; row < rows_; ++row)
      task_.out.masses[row] = {states_[row].peak, sum_of_lanes(states_[row].total)};
  }

  void start_row(int row) {
    const int token = row / task_.heads;
    const std::int64_t head = row % task_.heads;
    const int end_key = task_.first_position + token + 1;
    const int first_key = task_.window > 0 ? greater(end_key - task_.window, 0) : 0;
    states_[row] = {Floats{}, -__FLT_MAX__, first_key, end_key};
    __builtin_memset(sums(row), 0, stride_ * sizeof(float));
    if (task_.has_packed_queries) return;
    const float* source = task_.queries + token * task_.query_stride + head * task_.head_dim;
    Arithmetic::pack_row(source, task_.head_dim, query(row));
  }

  void add_page(int page, int first_row, int rows, const std::byte* ahead) {
    const int first_key = page * kPageTokens;
    const int keys = lesser(states_[first_row + rows - 1].end_key - first_key, kPageTokens);
    if (keys <= 0 || states_[first_row].first_key >= first_key + kPageTokens) return;

    Floats scores[kTileRows][kPageVectors];
    const std::byte* activations[kTileRows];
    for (int r = 0; r < rows; ++r) {
      activations[r] = query(first_row + r);
      CLEAVE_UNROLLED for (int v = 0; v < kPageVectors; ++v) scores[r][v] = Floats{};
    }
    const int head_dim = task_.head_dim;
    const std::byte* uncached_end = first_row == 0 ? page_at(page) + head_bytes<Format>(head_dim) : nullptr;
    for (int key = 0; key < keys; key += kPanelOutputs) {
      add_tile<Arithmetic>(rows, {activations, page_at(page) + packed_offset<Format>(head_dim, key, 0),
                                  ceil_div(head_dim, Format::kDepth), reinterpret_cast<float*>(scores) + key,
                                  kPageTokens, ahead, kLineBytes, uncached_end});
    }

    typename Activation::Plain weights[kTileRows][kPageVectors];
    for (int r = 0; r < rows; ++r) {
      online_softmax(first_row + r, first_key, scores[r], weights[r]);
      activations[r] = reinterpret_cast<const std::byte*>(weights[r]);
    }
    for (int dim = 0; dim < head_dim; dim += kPanelOutputs) {
      const std::int64_t offset = key_bytes<Format>(head_dim) + packed_offset<Format>(kPageTokens, dim, 0);
      add_tile<Arithmetic>(
          rows, {activations, page_at(page) + offset, ceil_div(keys, Format::kDepth), sums(first_row) + dim,
                 task_.out.stride, ahead + offset, kLineBytes, uncached_end});
    }
  }

  /// Converts a page's scores to weights. A page that is masked for the row changes no bit of its state, so
  /// it does not matter which rows share a tile.
  void online_softmax(int row, int first_key, Floats* scores, typename Activation::Plain* weights) {
    QueryState& state = states_[row];
    Floats peaks = splat(state.peak);
    const bool sees_all = state.first_key <= first_key && first_key + kPageTokens <= state.end_key;
    CLEAVE_UNROLLED for (int v = 0; v < kPageVectors; ++v) scores[v] *= task_.scale;
    for (int v = 0; !sees_all && v < kPageVectors; ++v) {
      const Ints key = lane_indices() + (first_key + v * kLanes);
      const Floats earlier = key < state.end_key ? scores[v] : splat(-__builtin_inff());
      scores[v] = key >= state.first_key ? earlier : splat(-__builtin_inff());
    }
    CLEAVE_UNROLLED for (int v = 0; v < kPageVectors; ++v) peaks = greater(scores[v], peaks);
    // Weights may exceed 1, so the peak moves only when it is far behind. That is seldom, after a split's
    // first page.
    constexpr float kPeakSlack = 8;
    if (const float peak = largest_lane(peaks); state.peak == -__FLT_MAX__) {
      state.peak = peak;
    } else if (peak > state.peak + kPeakSlack) {
      const Floats rescale = exponential(splat(state.peak - peak));
      for (float *sum = sums(row), *end = sum + stride_; sum < end; sum += kLanes) {
        store(sum, load<Floats>(sum) * rescale);
      }
      state.total *= rescale;
      state.peak = peak;
    }
    Floats total = state.total;
    const Floats peak = splat(state.peak);
    CLEAVE_UNROLLED for (int v = 0; v < kPageVectors; ++v) {
      const Floats weight = exponential(scores[v] - peak);
      total += weight;
      weights[v] = Activation::narrow(weight);
    }
    state.total = total;
  }

  const AttentionTask& task_;
  int rows_;  // token after token, and head after head within one
  std::int64_t stride_;
  QueryState* states_;
  float* queries_;
};

template <typename Arithmetic, typename Format = typename Arithmetic::Format>
constexpr AttentionKernels kAttention = {head_bytes<Format>, store_token<Format>,
                                         Attention<Arithmetic>::scratch_bytes, Attention<Arithmetic>::attend};

}  // namespace cleave::cpu::CLEAVE_ISA

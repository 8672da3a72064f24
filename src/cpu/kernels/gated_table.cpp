// Compiled once for each instruction set, as table.cpp is.

#include "cpu/kernel_table.hpp"
#include "cpu/kernels/vector_math.hpp"

namespace cleave::cpu::CLEAVE_ISA {
namespace {

constexpr int kStateTileVectors = kRegisters / 8;

Floats sigmoid(Floats x) { return keep_overflow(x, 1 / (exponential(-x) + 1)); }

/// Some columns of a head's state, which stay in L1 while the tokens pass. The columns lie along the lanes,
/// and no sum crosses them.
template <int vectors>
class StateTile {
 public:
  StateTile(const DeltaRuleTask& task, int col)
      : task_(task), col_(col), last_lanes_(lesser(kLanes, task.end_col - col)) {}

  /// A token must read the whole state before it can write any of it. So one sweep writes a token and reads
  /// for the next, in the same arithmetic as two sweeps would.
  [[gnu::flatten]] void run() {
    sweep<false, true>(0);
    for (int token = 1; token < task_.tokens; ++token) sweep<true, true>(token);
    sweep<true, false>(task_.tokens);
  }

 private:
  int lanes() const { return vectors > 1 ? kLanes : last_lanes_; }

  template <bool writes_last, bool reads>
  void sweep(std::int64_t token) {
    const std::int64_t dim = task_.key_dim;
    const float* const own = task_.steps + 3 * dim * token;
    const float* const last = writes_last ? own - 3 * dim : own;
    Floats outputs[vectors] = {};
    Floats recalled[vectors] = {};
    float* place = task_.state + col_ * dim;
    for (std::int64_t row = 0; row < dim; ++row) {
      const Floats last_query = splat(last[row]);
      const Floats last_key = splat(last[dim + row]);
      const Floats key = reads ? splat(own[dim + row]) : Floats{};
      const Floats kept = reads ? splat(own[2 * dim + row]) : Floats{};
      CLEAVE_UNROLLED for (int v = 0; v < vectors; ++v, place += lanes()) {
        auto state = load_lanes<Floats>(place, lanes());
        if constexpr (writes_last) {
          state = multiply_add(last_key, deltas_[v], state);
          outputs[v] = multiply_add(state, last_query, outputs[v]);
        }
        if constexpr (reads) {
          state *= kept;
          recalled[v] = multiply_add(state, key, recalled[v]);
        }
        store_lanes(place, lanes(), state);
      }
    }
    CLEAVE_UNROLLED for (int v = 0, col = col_; v < vectors; ++v, col += kLanes) {
      if constexpr (writes_last)
        store_lanes(task_.out + (token - 1) * task_.out_stride + col, lanes(), outputs[v]);
      if constexpr (reads) {
        const auto value = load_lanes<Floats>(task_.values + token * task_.value_stride + col, lanes());
        deltas_[v] = (value - recalled[v]) * task_.betas[token];
      }
    }
  }

  const DeltaRuleTask task_;
  int col_, last_lanes_;
  Floats deltas_[vectors] = {};
};

void delta_rule(const DeltaRuleTask& task) {
  int col = task.first_col;
  for (; col + kStateTileVectors * kLanes <= task.end_col; col += kStateTileVectors * kLanes)
    StateTile<kStateTileVectors>(task, col).run();
  for (; col < task.end_col; col += kLanes) StateTile<1>(task, col).run();
}

void bounded_forget_gate(const float* logits, const float* rates, const float* biases, int count,
                         float lower_bound, float* out) {
  for_each_vector(count, [&](int first, int lanes) {
    const auto at = [&](const float* row) { return load_lanes<Floats>(row + first, lanes); };
    const Floats share = sigmoid(at(rates) * (at(logits) + at(biases)));
    store_lanes(out + first, lanes, keep_overflow(share, exponential(share * lower_bound)));
  });
}

void convolve(const float* const* rows, const float* const* weights, int taps, int count, float* out) {
  for_each_vector(count, [&](int first, int lanes) {
    Floats sum{};
    for (int tap = 0; tap < taps; ++tap) {
      sum = multiply_add(load_lanes<Floats>(rows[tap] + first, lanes),
                         load_lanes<Floats>(weights[tap] + first, lanes), sum);
    }
    store_lanes(out + first, lanes, sum * sigmoid(sum));
  });
}

[[gnu::flatten]] void gate(const GateTask& task) {
  const auto activated = [&](Floats gates) {
    return sigmoid(gates) * (task.is_silu ? gates * task.scale : splat(task.scale));
  };
  const Floats only_gate = activated(splat(task.gates[0]));
  for_each_vector(task.count, [&](int first, int lanes) {
    const auto at = [&](const float* row) { return load_lanes<Floats>(row + first, lanes); };
    const Floats gated = at(task.x) * (task.has_one_gate ? only_gate : activated(at(task.gates)));
    store_lanes(task.out + first, lanes, task.accumulates ? at(task.out) + gated : gated);
  });
}

float dot(const float* a, const float* b, int count) {
  Floats sum{};
  for_each_vector(count, [&](int first, int lanes) {
    sum = multiply_add(load_lanes<Floats>(a + first, lanes), load_lanes<Floats>(b + first, lanes), sum);
  });
  return sum_of_lanes(sum);
}

}  // namespace

extern constexpr GatedKernels kGatedKernels = {
    .state_tile_cols = kStateTileVectors * kLanes,
    .delta_rule = delta_rule,
    .bounded_forget_gate = bounded_forget_gate,
    .convolve = convolve,
    .gate = gate,
    .dot = dot,
};

}  // namespace cleave::cpu::CLEAVE_ISA

// Compiled once for each instruction set, as table.cpp is.

#include "cpu/kernels/shared_keys.hpp"

namespace cleave::cpu::CLEAVE_ISA {
namespace {

void gated_pool(const float* value, const float* gate, const float* gate_bias, int count, RunningMean mean) {
  for_each_vector(count, [&](int first, int lanes) {
    const auto at = [&](const float* row) { return load_lanes<Floats>(row + first, lanes); };
    const Floats logit = at(gate) + at(gate_bias);
    const Floats peak = greater(logit, at(mean.peak));
    const Floats rescale = exponential(at(mean.peak) - peak);
    const Floats weight = exponential(logit - peak);
    store_lanes(mean.peak + first, lanes, peak);
    store_lanes(mean.total + first, lanes, multiply_add(at(mean.total), rescale, weight));
    store_lanes(mean.sum + first, lanes, multiply_add(at(mean.sum), rescale, at(value) * weight));
  });
}

// The matrix has too few rows to fill a panel, so these dots run along the lanes.
void project(const float* const* rows, int count, const float* matrix, std::int64_t stride, int outputs,
             float* out) {
  constexpr int kRows = LatentKernels::kProjectedRows;
  constexpr int kOutputs = kRegisters / 8;
  for (int done = 0; done < outputs; done += kOutputs) {
    Floats sums[kRows][kOutputs] = {};
    for_each_vector(count, [&](int first, int lanes) {
      CLEAVE_UNROLLED for (int o = 0; o < kOutputs; ++o) {
        const auto weights =
            load_lanes<Floats>(matrix + lesser(done + o, outputs - 1) * stride + first, lanes);
        CLEAVE_UNROLLED for (int r = 0; r < kRows; ++r) {
          sums[r][o] = multiply_add(load_lanes<Floats>(rows[r] + first, lanes), weights, sums[r][o]);
        }
      }
    });
    CLEAVE_UNROLLED for (int r = 0; r < kRows; ++r) {
      CLEAVE_UNROLLED for (int o = 0; o < kOutputs; ++o) {
        out[r * (outputs + 1) + lesser(done + o, outputs - 1)] = sum_of_lanes(sums[r][o]);
      }
    }
  }
  Floats squares[kRows] = {};
  for_each_vector(count, [&](int first, int lanes) {
    CLEAVE_UNROLLED for (int r = 0; r < kRows; ++r) {
      const auto values = load_lanes<Floats>(rows[r] + first, lanes);
      squares[r] = multiply_add(values, values, squares[r]);
    }
  });
  CLEAVE_UNROLLED for (int r = 0; r < kRows; ++r) out[r * (outputs + 1) + outputs] = sum_of_lanes(squares[r]);
}

void rope_interleaved(float* head, const float* angles, int cols, float direction) {
  const Floats signs = (lane_indices() & 1) == 0 ? splat(-direction) : splat(direction);
  for_each_vector(cols, [&](int first, int lanes) {
    const auto for_both_of_a_pair = [&]<int... lane>(const float* values,
                                                     std::integer_sequence<int, lane...>) {
      const auto half = load_lanes<Floats>(values + first / 2, lanes / 2);
      return __builtin_shufflevector(half, half, (lane / 2)...);
    };
    const Floats cosines = for_both_of_a_pair(angles, std::make_integer_sequence<int, kLanes>{});
    const Floats sines = for_both_of_a_pair(angles + cols / 2, std::make_integer_sequence<int, kLanes>{});
    const auto pairs = load_lanes<Floats>(head + first, lanes);
    store_lanes(head + first, lanes, pairs * cosines + swap_lanes<1>(pairs) * (sines * signs));
  });
}

#ifdef CLEAVE_HAS_BFLOAT16_DOT
using ForBfloat16 = Bfloat16Arithmetic;
#else
using ForBfloat16 = FloatArithmetic<Float32>;
#endif

}  // namespace

extern constexpr LatentKernels kLatentKernels = {
    .vector_lanes = kLanes,
    .shared_keys = {kSharedKeys<FloatArithmetic<Float32>, Float32>, kSharedKeys<ForBfloat16, Bfloat16>,
                    kSharedKeys<FloatArithmetic<Float32>, Float16>},
    .gated_pool = gated_pool,
    .project = project,
    .rope_interleaved = rope_interleaved,
};

}  // namespace cleave::cpu::CLEAVE_ISA

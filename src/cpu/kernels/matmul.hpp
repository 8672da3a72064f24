#pragma once

#include <type_traits>

#include "cpu/kernels/int8_arithmetic.hpp"

// Packing and matmul for weights that have at most one scale for each output.
namespace cleave::cpu::CLEAVE_ISA {

/// Packs kLanes groups of each of kLanes outputs, in whole vectors.
template <typename Format>
[[gnu::flatten]] void pack_square(const float* row, int inputs, const float* multipliers, std::byte* groups) {
  typename Format::Plain parts[kLanes][Format::kDepth];
  for (int output = 0; output < kLanes; ++output, row += inputs) {
    CLEAVE_UNROLLED for (int part = 0; part < Format::kDepth; ++part) {
      parts[output][part] =
          Format::narrow(load<Floats>(row + std::int64_t{part} * kLanes) * multipliers[output]);
    }
  }
  // Only now, as a wide load must wait for the narrow stores that it spans.
  Words square[kLanes];
  CLEAVE_UNROLLED for (int output = 0; output < kLanes; ++output) square[output] = load<Words>(parts[output]);
  transpose(square);
  for (int step = 0; step < kLanes; ++step) store(groups + step * kStepBytes<Format>, square[step]);
}

template <typename Format>
void pack_panel(const float* rows, int first_output, int outputs, const Panels& weight) {
  const auto row = [&](int output) { return rows + std::int64_t{output} * weight.inputs; };
  float multipliers[kPanelOutputs];
  for (int output = 0; output < outputs; ++output) {
    multipliers[output] = weight.scales[first_output + output] = 1;
    if constexpr (kIsInt8<Format>) {
      const float largest = largest_magnitude(row(output), weight.inputs);
      multipliers[output] = int8_multiplier(largest);
      weight.scales[first_output + output] = largest / Int8::kLargest;
    }
  }
  constexpr int kSquareInputs = kLanes * Format::kDepth;
  const auto place = [&](int output, int input) {
    return weight.data + packed_offset<Format>(weight.inputs, first_output + output, input);
  };
  int done = 0;
  if constexpr (kGroupBytes<Format> == sizeof(std::uint32_t)) {
    for (; outputs == kPanelOutputs && done + kSquareInputs <= weight.inputs; done += kSquareInputs) {
      for (int first = 0; first < outputs; first += kLanes) {
        pack_square<Format>(row(first) + done, weight.inputs, multipliers + first, place(first, done));
      }
    }
  }
  for (int output = 0; output < outputs; ++output) {
    pack_output<Format>(row(output) + done, weight.inputs - done, multipliers[output], 0,
                        place(output, done));
  }
}

inline void pack_int8_codes(const std::uint8_t* codes, const float* scales, int first_output, int outputs,
                            const Panels& weight) {
  // Adding 128 to a byte flips its top bit.
  constexpr std::uint32_t kOffsets = kInt8WeightOffset * 0x01010101U;
  for (int output = first_output; output < first_output + outputs; ++output, codes += weight.inputs) {
    weight.scales[output] = *scales++;
    std::byte* group = weight.data + packed_offset<Int8>(weight.inputs, output, 0);
    int first = 0;
    for (; first + Int8::kDepth <= weight.inputs; first += Int8::kDepth, group += kStepBytes<Int8>) {
      store(group, load<std::uint32_t>(codes + first) ^ kOffsets);
    }
    if (first == weight.inputs) continue;
    std::uint32_t rest = 0;
    __builtin_memcpy(&rest, codes + first, weight.inputs - first);
    store(group, rest ^ kOffsets);
  }
}

template <typename Format>
void unpack_output(const Panels& weight, int output, float scale, float* row) {
  const std::byte* group = weight.data + packed_offset<Format>(weight.inputs, output, 0);
  for_each_vector(weight.inputs, [&](int first, int lanes) {
    typename Format::Plain values{};
    auto* target = reinterpret_cast<std::byte*>(&values);
    for (int i = 0; i < ceil_div(lanes, Format::kDepth); ++i, group += kStepBytes<Format>) {
      __builtin_memcpy(target + i * kGroupBytes<Format>, group, kGroupBytes<Format>);
    }
    store_lanes(row + first, lanes, Format::widen(values) * weight.scales[output] * scale);
  });
}

/// Prefetches a float for each output of a panel.
[[gnu::always_inline]] inline void prefetch_outputs(const float* values) {
  CLEAVE_UNROLLED for (int i = 0; i < kPanelOutputs; i += kLineBytes / sizeof(float))
      prefetch_line(values + i);
}

/// The epilogue: scales a panel's sums for some rows and adds the bias.
inline void epilogue(const Floats (*sums)[kPanelVectors], int rows, const Panels& weight, int first_output,
                     int outputs, float* out, std::int64_t out_stride) {
  Floats scales[kPanelVectors];
  Floats biases[kPanelVectors];
  CLEAVE_UNROLLED for (int v = 0, first = first_output; v < kPanelVectors; ++v, first += kLanes) {
    scales[v] = load<Floats>(weight.scales + first);
    biases[v] = load<Floats>(weight.bias + first);
  }
  for (int r = 0; r < rows; ++r, out += out_stride) {
    float partial[kPanelOutputs];
    float* target = outputs == kPanelOutputs ? out : partial;
    CLEAVE_UNROLLED for (int v = 0, first = 0; v < kPanelVectors; ++v, first += kLanes) {
      store(target + first, multiply_add(sums[r][v], scales[v], biases[v]));
    }
    if (outputs < kPanelOutputs) __builtin_memcpy(out, partial, outputs * sizeof(float));
  }
}

template <typename Arithmetic>
void multiply(const MatmulTask& task) {
  using Format = typename Arithmetic::Format;
  const Panels& weight = *task.weight;
  const std::int64_t bytes = panel_bytes<Format>(weight.inputs);
  const int steps = ceil_div(weight.inputs, Format::kDepth);
  const std::byte* end = weight.data + ceil_div(task.first_output + task.outputs, kPanelOutputs) * bytes;
  start_stream(weight.data + task.first_output / kPanelOutputs * bytes, end);

  // Several passes share the fetching of the next panel, so that memory works while this one is multiplied.
  const int tiles = ceil_div(task.rows, Arithmetic::kTileRows);
  const int passes = passes_for(ceil_div(task.rows, tiles));
  const bool fetches_whole = tiles * passes * kLineBytes >= kStepBytes<Format>;
  const std::int64_t stride = lesser(ceil_div(kStepBytes<Format>, tiles * passes), kLineBytes);

  for (int done = 0; done < task.outputs; done += kPanelOutputs) {
    const int first_output = task.first_output + done;
    const int outputs = lesser(kPanelOutputs, task.outputs - done);
    const std::byte* panel = weight.data + first_output / kPanelOutputs * bytes;
    const std::byte* next_panel =
        tiles * passes > 1 && done + kPanelOutputs < task.outputs ? panel + bytes : panel;
    prefetch_outputs(weight.scales + first_output);
    prefetch_outputs(weight.bias + first_output);

    for_each_tile<Arithmetic>(task.rows, [&](std::int64_t index, int first_row, int rows) {
      float* out = task.out + first_row * task.out_stride + done;
      Floats sums[Arithmetic::kTileRows][kPanelVectors];
      CLEAVE_UNROLLED for (int r = 0; r < Arithmetic::kTileRows; ++r) {
        CLEAVE_UNROLLED for (Floats& sum : sums[r]) sum = Floats{};
      }
      for (int r = 0; r < rows; ++r) prefetch_outputs(out + r * task.out_stride);
      add_tile<Arithmetic>(rows, {task.activations + first_row, panel, steps, reinterpret_cast<float*>(sums),
                                  kPanelOutputs, next_panel + index * passes * steps * stride, stride,
                                  index == 0 && (done == 0 || !fetches_whole) ? end : nullptr});
      epilogue(sums, rows, weight, first_output, outputs, out, task.out_stride);
    });
  }
}

template <typename Arithmetic, typename Format = typename Arithmetic::Format>
constexpr MatmulKernels kMatmul = {
    panel_bytes<Format>,
    pack_panel<Format>,
    std::is_same_v<Format, Int8> ? pack_int8_codes : nullptr,
    unpack_output<Format>,
    Arithmetic::kActivationBlockBytes,
    Arithmetic::pack_row,
    Arithmetic::pack_int8_row,
    multiply<Arithmetic>,
};

}  // namespace cleave::cpu::CLEAVE_ISA

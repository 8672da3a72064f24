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

inline void pack_int8_codes(const std::uint8_t* codes, const float* scales, std::int64_t row_bytes,
                            int first_output, int outputs, const Panels& weight) {
  // Adding 128 to a byte flips its top bit.
  constexpr std::uint32_t kOffsets = kInt8WeightOffset * 0x01010101U;
  for (int output = first_output; output < first_output + outputs; ++output, codes += row_bytes) {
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

/// One part of the inputs of one panel.
struct PanelPart {
  const std::byte* data;
  int first_output;
  int outputs;
  int first_input;
  int inputs;
  const std::byte* task_end;  // of the weights that the task reads
};

/// Calls `visit(part)` in the order of the weights in memory, and starts their prefetching.
template <auto bytes_of_panel, typename Visit>
[[gnu::always_inline]] inline void for_each_part(const MatmulTask& task, const Visit& visit) {
  const Panels& weight = *task.weight;
  const std::int64_t bytes = bytes_of_panel(weight.inputs);
  const auto place = [&](int output, int input) {
    return weight.data + output / kPanelOutputs * bytes + bytes_of_panel(input);
  };
  const int end_output = task.first_output + task.outputs;
  const std::byte* end = place(end_output - 1, task.end_input);
  start_stream(place(task.first_output, task.first_input), end);
  for (int output = task.first_output; output < end_output; output += kPanelOutputs) {
    prefetch_outputs(weight.scales + output);
    prefetch_outputs(weight.bias + output);
    for (int input = task.first_input; input < task.end_input; input += weight.part_inputs) {
      visit(PanelPart{place(output, input), output, lesser(kPanelOutputs, end_output - output), input,
                      lesser(weight.part_inputs, task.end_input - input), end});
    }
  }
}

inline float* results_of(const MatmulTask& task, const PanelPart& part, int row) {
  return task.out + row * task.out_stride + (part.first_output - task.first_output);
}

/// The epilogue: scales a part's sums for some rows, and adds the bias or the task's earlier parts.
inline void epilogue(const Floats (*sums)[kPanelVectors], const MatmulTask& task, const PanelPart& part,
                     int first_row, int rows) {
  Floats scales[kPanelVectors];
  Floats biases[kPanelVectors];
  CLEAVE_UNROLLED for (int v = 0, first = part.first_output; v < kPanelVectors; ++v, first += kLanes) {
    scales[v] = load<Floats>(task.weight->scales + first);
    biases[v] = part.first_input == 0 ? load<Floats>(task.weight->bias + first) : Floats{};
  }
  const bool adds = part.first_input > task.first_input;
  const int outputs = part.outputs;
  const std::int64_t stride = task.out_stride;
  float* out = results_of(task, part, first_row);
  for (int r = 0; r < rows; ++r, out += stride) {
    const bool is_plain = outputs == kPanelOutputs && !adds;
    float partial[kPanelOutputs];
    float* target = is_plain ? out : partial;
    CLEAVE_UNROLLED for (int v = 0, first = 0; v < kPanelVectors; ++v, first += kLanes) {
      store(target + first, multiply_add(sums[r][v], scales[v], biases[v]));
    }
    if (adds) {
      add_scaled_row<Float32>(reinterpret_cast<const std::byte*>(partial), outputs, 1, out);
    } else if (!is_plain) {
      __builtin_memcpy(out, partial, outputs * sizeof(float));
    }
  }
}

template <typename Arithmetic>
void multiply(const MatmulTask& task) {
  using Format = typename Arithmetic::Format;
  // Several passes share the fetching of the next part, so that memory works while this one is multiplied.
  const int tiles = ceil_div(task.rows, Arithmetic::kTileRows);
  const int passes = passes_for(ceil_div(task.rows, tiles));
  const bool fetches_whole = tiles * passes * kLineBytes >= kStepBytes<Format>;
  const std::int64_t stride = lesser(ceil_div(kStepBytes<Format>, tiles * passes), kLineBytes);

  for_each_part<panel_bytes<Format>>(task, [&](const PanelPart& part) {
    const int steps = ceil_div(part.inputs, Format::kDepth);
    const std::byte* after = part.data + steps * kStepBytes<Format>;
    const std::byte* next = tiles * passes > 1 && after < part.task_end ? after : part.data;
    const bool is_first = part.first_output == task.first_output && part.first_input == task.first_input;
    const int offset = part.first_input / kBlockInputs * Arithmetic::kActivationBlockBytes;

    for_each_tile<Arithmetic>(task.rows, [&](std::int64_t index, int first_row, int rows) {
      Floats sums[Arithmetic::kTileRows][kPanelVectors];
      CLEAVE_UNROLLED for (int r = 0; r < Arithmetic::kTileRows; ++r) {
        CLEAVE_UNROLLED for (Floats& sum : sums[r]) sum = Floats{};
      }
      const std::byte* activations[Arithmetic::kTileRows];
      for (int r = 0; r < rows; ++r) {
        activations[r] = task.activations[first_row + r] + offset;
        prefetch_outputs(results_of(task, part, first_row + r));
      }
      add_tile<Arithmetic>(rows, {activations, part.data, steps, reinterpret_cast<float*>(sums),
                                  kPanelOutputs, next + index * passes * steps * stride, stride,
                                  index == 0 && (is_first || !fetches_whole) ? part.task_end : nullptr});
      epilogue(sums, task, part, first_row, rows);
    });
  });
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

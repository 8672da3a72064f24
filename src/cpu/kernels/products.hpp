#pragma once

#include <type_traits>

#include "cpu/kernels/tiles.hpp"

// Products of rows with a packed weight.
namespace cleave::cpu::CLEAVE_ISA {

template <typename Format>
void pack_panel(const float* rows, int first_output, int outputs, const Panels& weight) {
  for (int output = first_output; output < first_output + outputs; ++output, rows += weight.inputs) {
    float multiplier = 1;
    weight.scales[output] = 1;
    if constexpr (std::is_same_v<Format, Int8>) {
      const float largest = largest_magnitude(rows, weight.inputs);
      multiplier = int8_multiplier(largest);
      weight.scales[output] = largest / Int8::kLargest;
    }
    pack_output<Format>(rows, weight.inputs, multiplier, output, weight.data);
  }
}

inline void pack_int8_codes(const std::uint8_t* codes, const float* scales, int first_output, int outputs,
                            const Panels& weight) {
  constexpr std::uint32_t kOffsets =
      kInt8WeightOffset * 0x01010101U;  // adding 128 to a byte flips its top bit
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
    for (int i = 0; i < whole_units(lanes, Format::kDepth); ++i, group += kStepBytes<Format>) {
      __builtin_memcpy(target + i * kGroupBytes<Format>, group, kGroupBytes<Format>);
    }
    store_lanes(row + first, lanes, Format::widen(values) * weight.scales[output] * scale);
  });
}

/// Scales a panel's sums for one row and adds the bias.
inline void finish_row(const float* sums, const Panels& weight, int first_output, int outputs, float* out) {
  for_each_vector(outputs, [&](int first, int lanes) {
    const auto scale = load<Floats>(weight.scales + first_output + first);
    const auto bias = load<Floats>(weight.bias + first_output + first);
    store_lanes(out + first, lanes, multiply_add(load<Floats>(sums + first), scale, bias));
  });
}

template <typename Arithmetic>
void multiply(const ProductTask& task) {
  using Format = typename Arithmetic::Format;
  const Panels& weight = *task.weight;
  const std::int64_t bytes = panel_bytes<Format>(weight.inputs);
  const int steps = whole_units(weight.inputs, Format::kDepth);

  for (int done = 0; done < task.outputs; done += kPanelOutputs) {
    const int first_output = task.first_output + done;
    const int outputs = lesser(kPanelOutputs, task.outputs - done);
    const std::byte* panel = weight.data + first_output / kPanelOutputs * bytes;
    const std::byte* next_panel = done + kPanelOutputs < task.outputs ? panel + bytes : panel;

    for_each_tile<Arithmetic>(task.rows, [&](int index, int first_row, int rows) {
      // Each tile fetches a part of the next panel, so that memory works while this one is multiplied.
      const std::byte* ahead = next_panel + std::int64_t{index} * steps * 64 % bytes;
      alignas(Floats) float sums[Arithmetic::kTileRows][kPanelOutputs];
      for (int r = 0; r < rows; ++r) {
        for (int lane = 0; lane < kPanelOutputs; lane += kLanes) store(sums[r] + lane, Floats{});
      }
      add_tile<Arithmetic>(rows, {task.operands + first_row, panel, steps, sums[0], kPanelOutputs, ahead});
      for (int r = 0; r < rows; ++r) {
        finish_row(sums[r], weight, first_output, outputs,
                   task.out + (first_row + r) * task.out_stride + done);
      }
    });
  }
}

template <typename Arithmetic, typename Format = typename Arithmetic::Format>
constexpr ProductKernels kProducts = {
    panel_bytes<Format>,
    pack_panel<Format>,
    std::is_same_v<Format, Int8> ? pack_int8_codes : nullptr,
    unpack_output<Format>,
    Arithmetic::kOperandBlockBytes,
    Arithmetic::prepare,
    Arithmetic::adopt,
    multiply<Arithmetic>,
};

}  // namespace cleave::cpu::CLEAVE_ISA

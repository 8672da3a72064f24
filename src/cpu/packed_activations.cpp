#include "cpu/packed_activations.hpp"

#include <cstring>
#include <map>

#include "base/error.hpp"

namespace cleave::cpu {

// An odd number of cache lines, so that the rows of a tile do not compete for one cache set.
std::int64_t activation_stride(const PackedWeight& weight) {
  const std::int64_t blocks = ceil_div(weight.inputs, kBlockInputs);
  return (ceil_div(blocks * weight.kernels->activation_block_bytes, kCacheLineBytes) | 1) * kCacheLineBytes;
}

void pack_activations(const KernelTable& kernels, const PackedWeight& weight, float* values, int count,
                      std::byte* activation) {
  if (weight.hadamard) kernels.hadamard(values, count, values);
  weight.kernels->pack_row(values, count, activation);
}

void PackedActivations::pack_row(Tensor row, const PackedWeight& weight, std::byte* activation,
                                 Workspace& workspace) const {
  expect(row.cols == weight.inputs, "rows as wide as the weight");
  if (row.dtype == DType::float32 && !weight.hadamard)
    return weight.kernels->pack_row(floats(row, 0), row.cols, activation);
  auto* values = workspace.reserve<float>(row.cols);
  if (row.dtype != DType::int8) {
    workers_.conversions(row.dtype).widen(row.data, row.cols, values);
    return pack_activations(workers_.kernels(), weight, values, row.cols, activation);
  }
  const auto* codes = reinterpret_cast<const std::int8_t*>(row.data);
  float scale = 0;
  std::memcpy(&scale, row.data + scale_offset(row.cols), sizeof scale);
  if (weight.kernels->pack_int8_row != nullptr)
    return weight.kernels->pack_int8_row(codes, scale, row.cols, activation);
  workers_.kernels().dequantize(codes, scale, row.cols, values);
  weight.kernels->pack_row(values, row.cols, activation);
}

std::vector<const std::byte*> PackedActivations::of_rows(Tensor x,
                                                         std::span<const PackedWeight* const> weights) {
  const int groups = static_cast<int>(weights.size());
  const int run_cols = x.cols / groups;
  std::int64_t stride = 0;
  for (const PackedWeight* weight : weights) {
    expect(weight->inputs <= run_cols, "a column for each input");
    stride = std::max(stride, activation_stride(*weight));
  }
  std::vector<const std::byte*> activations(weights.size() * x.rows);
  std::byte* memory = memory_.reserve(std::ssize(activations) * stride);
  workers_.for_each_row(groups * x.rows, run_cols, [&](int index, Workspace& workspace) {
    const int group = index / x.rows;
    const Tensor run = x.slice_rows(index % x.rows, 1).slice_cols(group * run_cols, weights[group]->inputs);
    pack_row(run, *weights[group], memory + index * stride, workspace);
    activations[index] = memory + index * stride;
  });
  return activations;
}

std::vector<const std::byte*> PackedActivations::of_routes(std::span<const ExpertGroup> groups) {
  std::vector<Tensor> rows;  // those that some route uses
  std::vector<int> place_of_route;
  std::map<std::pair<const std::byte*, int>, std::vector<int>> places_by_tensor;
  for (const ExpertGroup& group : groups) {
    std::vector<int>& places =
        places_by_tensor.try_emplace({group.rows.data, group.rows.rows}, group.rows.rows, -1).first->second;
    for (const int row : group.row_of_route) {
      if (places[row] < 0) {
        places[row] = static_cast<int>(rows.size());
        rows.push_back(group.rows.slice_rows(row, 1));
      }
      place_of_route.push_back(places[row]);
    }
  }

  const PackedWeight& weight = packed(*groups.front().expert->gate);
  const std::int64_t stride = activation_stride(weight);
  std::byte* memory = memory_.reserve(std::ssize(rows) * stride);
  workers_.for_each_row(static_cast<int>(rows.size()), weight.inputs, [&](int place, Workspace& workspace) {
    pack_row(rows[place], weight, memory + place * stride, workspace);
  });
  std::vector<const std::byte*> activations(place_of_route.size());
  std::ranges::transform(place_of_route, activations.begin(),
                         [&](int place) { return memory + place * stride; });
  return activations;
}

}  // namespace cleave::cpu

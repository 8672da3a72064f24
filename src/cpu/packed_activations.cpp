#include "cpu/packed_activations.hpp"

#include <cstring>
#include <map>

#include "base/error.hpp"

namespace cleave::cpu {

// An odd number of cache lines, so that the rows of a tile do not compete for one cache set.
std::int64_t operand_stride(const PackedWeight& weight) {
  const std::int64_t blocks = ceil_div(weight.inputs, kBlockInputs);
  return (ceil_div(blocks * weight.kernels->operand_block_bytes, kCacheLineBytes) | 1) * kCacheLineBytes;
}

void prepare_values(const KernelTable& kernels, const PackedWeight& weight, float* values, int count,
                    std::byte* operand) {
  if (weight.hadamard) kernels.mix(values, count, values);
  weight.kernels->prepare(values, count, operand);
}

void PackedActivations::prepare(Tensor row, const PackedWeight& weight, std::byte* operand,
                                Workspace& workspace) const {
  expect(row.cols == weight.inputs, "rows as wide as the weight");
  if (row.dtype == DType::float32 && !weight.hadamard)
    return weight.kernels->prepare(floats(row, 0), row.cols, operand);
  auto* values = workspace.reserve<float>(row.cols);
  if (row.dtype != DType::int8) {
    workers_.conversions(row.dtype).widen(row.data, row.cols, values);
    return prepare_values(workers_.kernels(), weight, values, row.cols, operand);
  }
  const auto* steps = reinterpret_cast<const std::int8_t*>(row.data);
  float scale = 0;
  std::memcpy(&scale, row.data + scale_offset(row.cols), sizeof scale);
  if (weight.kernels->adopt != nullptr) return weight.kernels->adopt(steps, scale, row.cols, operand);
  workers_.kernels().dequantize(steps, scale, row.cols, values);
  weight.kernels->prepare(values, row.cols, operand);
}

std::vector<const std::byte*> PackedActivations::of_rows(Tensor x,
                                                         std::span<const PackedWeight* const> weights) {
  const int groups = static_cast<int>(weights.size());
  const int run_cols = x.cols / groups;
  std::int64_t stride = 0;
  for (const PackedWeight* weight : weights) {
    expect(weight->inputs <= run_cols, "a column for each input");
    stride = std::max(stride, operand_stride(*weight));
  }
  std::vector<const std::byte*> operands(weights.size() * x.rows);
  std::byte* memory = memory_.reserve(std::ssize(operands) * stride);
  workers_.for_each_row(groups * x.rows, run_cols, [&](int index, Workspace& workspace) {
    const int group = index / x.rows;
    const Tensor run = x.slice_rows(index % x.rows, 1).slice_cols(group * run_cols, weights[group]->inputs);
    prepare(run, *weights[group], memory + index * stride, workspace);
    operands[index] = memory + index * stride;
  });
  return operands;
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
  const std::int64_t stride = operand_stride(weight);
  std::byte* memory = memory_.reserve(std::ssize(rows) * stride);
  workers_.for_each_row(static_cast<int>(rows.size()), weight.inputs, [&](int place, Workspace& workspace) {
    prepare(rows[place], weight, memory + place * stride, workspace);
  });
  std::vector<const std::byte*> operands(place_of_route.size());
  std::ranges::transform(place_of_route, operands.begin(),
                         [&](int place) { return memory + place * stride; });
  return operands;
}

}  // namespace cleave::cpu

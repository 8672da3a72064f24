#include "cpu/packed_activations.hpp"

#include <cstring>
#include <map>
#include <tuple>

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

std::span<const std::byte* const> PackedActivations::pack(std::span<const Source> sources) {
  rows_.clear();
  places_.clear();
  uses_.clear();
  std::map<std::tuple<Tensor, decltype(MatmulKernels::pack_row), bool>, std::size_t> first_places;
  std::int64_t bytes = 0;
  int max_cols = 1;
  for (int source = 0; const auto& [x, weight, chosen] : sources) {
    expect(x.cols == weight->inputs, "rows as wide as the weight");
    max_cols = std::max(max_cols, x.cols);
    const std::int64_t stride = activation_stride(*weight);
    const auto [first, is_new] =
        first_places.try_emplace({x, weight->kernels->pack_row, weight->hadamard}, places_.size());
    if (is_new) places_.resize(places_.size() + x.rows, -1);
    int* const places = places_.data() + first->second;
    for (int use = 0, count = chosen ? static_cast<int>(chosen->size()) : x.rows; use < count; ++use) {
      const int index = chosen ? (*chosen)[use] : use;
      if (places[index] < 0) {
        places[index] = static_cast<int>(rows_.size());
        rows_.push_back({source, index, bytes});
        bytes += stride;
      }
      uses_.push_back(places[index]);
    }
    ++source;
  }

  std::byte* memory = memory_.reserve(bytes);
  workers_.for_each_row(
      "pack activations", static_cast<int>(rows_.size()), max_cols, [&](int place, Workspace& workspace) {
        const auto [source, index, offset] = rows_[place];
        pack_row(sources[source].x.slice_rows(index, 1), *sources[source].weight, memory + offset, workspace);
      });
  activations_.resize(uses_.size());
  std::ranges::transform(uses_, activations_.begin(),
                         [&](int place) { return memory + rows_[place].offset; });
  return activations_;
}

}  // namespace cleave::cpu

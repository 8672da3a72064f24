#pragma once

#include <algorithm>
#include <vector>

#include "base/mapping.hpp"
#include "cpu/kernel_table.hpp"
#include "tensor/weight.hpp"

namespace cleave::cpu {

/// A weight in the panels that its kernels read.
struct PackedWeight final : Weight {
  /// The consecutive outputs that lie on one NUMA node. Each output is computed on its own, so no bit depends
  /// on where the slices end.
  struct Slice {
    int node = 0;  // among the Workers'
    int first_output = 0;
    Panels panels{};
    Mapping memory;

    int end_output() const { return first_output + panels.outputs; }
  };

  const MatmulKernels* kernels = nullptr;
  bool hadamard = false;
  std::vector<Slice> slices;
  int part_inputs = 0;  // as in Panels

  const Slice& slice_of(int output) const {
    return *std::ranges::find_if(slices, [&](const Slice& slice) { return output < slice.end_output(); });
  }
};

inline const PackedWeight& packed(const Weight& weight) { return static_cast<const PackedWeight&>(weight); }

}  // namespace cleave::cpu

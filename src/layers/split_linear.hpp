#pragma once

#include <string>
#include <vector>

#include "layers/weight_loader.hpp"

namespace cleave::layers {

/// A column-parallel linear layer: each tensor-parallel shard computes some of the outputs, from all the
/// inputs. No sum is split, so the bits are those of the whole matrix.
struct SplitLinear {
  Cut cut;
  WeightPtr weight;  // this shard's rows

  SplitLinear() = default;
  SplitLinear(const WeightLoader& loader, const StoredMatrix& matrix, const std::vector<float>& bias = {});
  SplitLinear(const WeightLoader& loader, const std::string& name, int outputs, int inputs,
              bool has_bias = false);

  int outputs() const { return cut.total(); }
  bool is_whole() const { return cut.shards() == 1; }
  /// Adds the matmul that fills this shard's columns of `out`, if it has any.
  void add_to(std::vector<Projection>& projections, Tensor out) const;
  void run(Device& device, Tensor x, Tensor out) const;
};

}  // namespace cleave::layers

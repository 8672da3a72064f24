#pragma once

#include <string>

#include "layers/micro_batch.hpp"
#include "layers/weight_loader.hpp"

namespace cleave::layers {

struct ResidualSpec {
  int hidden_size = 0;
  float norm_epsilon = 0;
  float update_scale = 1;
  // With hyper-connections, the residual is several streams, which each block reads and writes by learnt
  // shares.
  bool hyper_connected = false;
  int streams = 1;
  int sinkhorn_iterations = 0;
  float hc_epsilon = 0;
};

/// How a block reads the residual and writes to it.
class Residual {
 public:
  /// `hyper_prefix` starts the names of a hyper-connection's tensors. The head's connection only reads.
  Residual(const ResidualSpec& spec, const WeightLoader& loader, Scratch norm_weight,
           const std::string& hyper_prefix, bool writes);

  /// Fills `ubatch.normed`.
  void read(Device& device, MicroBatch& ubatch) const;
  /// Adds `ubatch.update`, after a reading.
  void write(Device& device, MicroBatch& ubatch) const;

 private:
  ResidualSpec spec_;
  Scratch norm_weight_, projection_, scale_and_bias_;
};

}  // namespace cleave::layers

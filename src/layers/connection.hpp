#pragma once

#include <string>

#include "layers/stage.hpp"
#include "layers/weight_loader.hpp"

namespace cleave {

struct ResidualSpec {
  int hidden_size = 0;
  float norm_epsilon = 0;
  float update_scale = 1;
  // With hyper-connections, the residual is several streams, which each block reads and writes by learnt
  // shares.
  bool hyper_connected = false;
  int streams = 1;
  int sinkhorn_iterations = 0;
  float stream_epsilon = 0;
};

/// How a block reads the residual and writes to it.
class Connection {
 public:
  /// `hyper_prefix` starts the names of a hyper-connection's tensors. The head's connection only reads.
  Connection(const ResidualSpec& spec, const WeightLoader& loader, Scratch gain,
             const std::string& hyper_prefix, bool writes);

  /// Fills `stage.normed`.
  void read(Device& device, Stage& stage) const;
  /// Adds `stage.update`, after a reading.
  void write(Device& device, Stage& stage) const;

 private:
  ResidualSpec spec_;
  Scratch gain_, projection_, scale_and_bias_;
};

}  // namespace cleave

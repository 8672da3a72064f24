#pragma once

#include <string>

#include "layers/micro_batch.hpp"
#include "layers/weight_loader.hpp"

namespace cleave::layers {

struct ResidualSpec {
  int hidden_size = 0;
  float norm_epsilon = 0;
  float update_scale = 1;
  // Hyper-connections keep several residual streams, which each block reads and writes with learnt weights.
  bool hyper_connected = false;
  int streams = 1;
  int sinkhorn_iterations = 0;
  float hc_epsilon = 0;
};

/// The connection of one block (attention, an FFN or the head) to the residual streams.
class Residual {
 public:
  /// `hc_prefix` starts the names of a hyper-connection's tensors. The head's connection only reads.
  Residual(const ResidualSpec& spec, const WeightLoader& loader, Scratch norm_weight,
           const std::string& hc_prefix, bool writes);

  /// Fills `ubatch.normed`, by an RMS norm or by hc_pre.
  void read(Device& device, MicroBatch& ubatch) const;
  /// Adds `ubatch.update`, plainly or by hc_post. It must follow `read`.
  void write(Device& device, MicroBatch& ubatch) const;

 private:
  ResidualSpec spec_;
  Scratch norm_weight_, projection_, scale_and_bias_;
};

}  // namespace cleave::layers

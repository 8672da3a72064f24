#pragma once

#include <memory>
#include <string>

#include "layers/attention.hpp"
#include "layers/micro_batch.hpp"

namespace cleave::layers {

/// Hyper-connections keep several residual streams, which each block reads and writes with learnt weights.
/// DeepSeek's are manifold-constrained (mHC), and mix the streams. Qwen's gate each channel, and do not.
enum class ResidualKind { plain, mhc, gated };

struct ResidualSpec {
  int hidden_size = 0;
  float norm_epsilon = 0;
  float update_scale = 1;
  ResidualKind kind = ResidualKind::plain;
  int streams = 1;
  // mHC's.
  int sinkhorn_iterations = 0;
  float hc_epsilon = 0;
  bool head_takes_mean = false;  // of the streams, and so has no hyper-connection
  int gate_rank = 0;             // of the gated kind
};

/// Where a block meets the residual streams.
struct ResidualSite {
  std::string norm;
  std::string hc_prefix;  // starts the names of a hyper-connection's tensors
  bool is_head = false;   // which only reads
  float scale = 1;        // of the norm's weight
};

/// The connection of one block (attention, an FFN or the head) to the residual streams.
class Residual {
 public:
  virtual ~Residual() = default;

  static std::unique_ptr<const Residual> load(const ResidualSpec& spec, const WeightLoader& loader,
                                              const ResidualSite& site);

  /// Fills `ubatch.normed`.
  virtual void read(Device& device, AttentionScratch& scratch, MicroBatch& ubatch) const = 0;
  /// Adds `ubatch.update`. It must follow `read`.
  virtual void write(Device& device, MicroBatch& ubatch) const = 0;
};

void sum_streams(Device& device, Tensor streams, Tensor out);
/// An RMS norm of each stream of `stream_cols`. `weight` is as wide as all of them.
void norm_streams(Device& device, Tensor streams, int stream_cols, Tensor weight, float epsilon, Tensor out);

}  // namespace cleave::layers

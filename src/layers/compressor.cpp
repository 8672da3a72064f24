#include "layers/compressor.hpp"

namespace cleave::layers {

Compressor::Compressor(CompressorSpec spec, int index, const WeightLoader& loader, const AttentionSite& site,
                       SharedLinears& shared)
    : spec_(spec), index_(index), rope_(site.rope), norm_epsilon_(site.norm_epsilon) {
  const int channels = spec.open_entries() * spec.cols;
  value_ = shared.add({loader, site.name + "kv_proj", channels, site.hidden_size});
  gate_ = shared.add({loader, site.name + "gate_proj", channels, site.hidden_size});
  gate_bias_ = loader.floats(site.name + "position_bias", {spec.ratio, channels});
  norm_weight_ = loader.norm_weight(site.name + "kv_norm", spec.cols);
}

std::array<SharedProjection, 2> Compressor::projections(const AttentionInput& in) const {
  return {in.onto(value_, in.scratch.pool_values[index_]), in.onto(gate_, in.scratch.pool_gates[index_])};
}

void Compressor::compress(const AttentionInput& in) const {
  Device& device = in.device;
  const auto& [starts, angles] = in.closing_entries(rope_, spec_.ratio);
  const auto count = static_cast<int>(starts.size());
  record_for_replay(in);
  device.compress({{in.scratch.pool_values[index_], in.scratch.pool_gates[index_], gate_bias_, in.sequences,
                    open_entries(in), in.scratch.entries.reshape(device, count, spec_.cols)},
                   norm_weight_,
                   norm_epsilon_,
                   angles,
                   in.scratch.entry_angle_rows.reshape(device, count, rope_.cols()),
                   entries(in)});
}

/// The entries that the accepted rows close are in the pages already, so a replay only pools.
void Compressor::record_for_replay(const AttentionInput& in) const {
  const auto pool = [this, &device = in.device, &unused = in.scratch.entries, &open = open_entries(in)](
                        std::span<const SequenceSpan> accepted, std::span<const Tensor> inputs) {
    device.gated_pool({inputs[0], inputs[1], gate_bias_, accepted, open,
                       unused.reshape(device, ceil_div(accepted.front().tokens, spec_.ratio), spec_.cols)});
  };
  in.replay_log.record(in.device, in.sequences, open_entries(in),
                       {in.scratch.pool_values[index_], in.scratch.pool_gates[index_]}, pool);
}

}  // namespace cleave::layers

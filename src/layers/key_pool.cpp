#include "layers/key_pool.hpp"

namespace cleave::layers {

Tensor pool_keys(const AttentionInput& in, Tensor fresh, const CacheTensor& ring, Tensor gate_bias) {
  Device& device = in.device;
  AttentionScratch& scratch = in.scratch;
  const int pool = gate_bias.rows;
  std::vector<int> from_ring;
  std::vector<int> members;  // of the closing pools, as rows of `fresh` and then of `from_ring`
  for (const SequenceSpan& span : in.sequences) {
    for (int at = span.first_position / pool * pool; at < span.end_position() / pool * pool; ++at) {
      const bool is_fresh = at >= span.first_position;
      members.push_back(is_fresh ? span.first_row + at - span.first_position
                                 : fresh.rows + static_cast<int>(from_ring.size()));
      if (!is_fresh) from_ring.push_back(span.state_slot * ring.block_rows + at % ring.block_rows);
    }
  }
  const auto count = static_cast<int>(members.size());
  const Tensor keys = scratch.entries.reshape(device, count / pool, gate_bias.cols);
  if (count > 0) {
    const auto earlier = static_cast<int>(from_ring.size());
    const Tensor both = scratch.pool_inputs.reshape(device, fresh.rows + earlier, fresh.cols);
    device.copy(fresh, both.slice_rows(0, fresh.rows));
    device.gather(ring.rows, from_ring, both.slice_rows(fresh.rows, earlier));
    const Tensor pools = scratch.pool_values[0].reshape(device, count, fresh.cols);
    device.gather(both, members, pools);

    const SequenceSpan whole_pools{.tokens = count};
    device.gated_pool({
        .values = pools.slice_cols(0, keys.cols),
        .gates =
            fresh.cols > keys.cols ? pools.slice_cols(keys.cols, keys.cols) : gate_bias.repeat_row(count),
        .gate_bias = gate_bias,
        .sequences = {&whole_pools, 1},
        .open = {scratch.open_pool.reshape(device, GatedPoolArgs::kStateRows, keys.cols),
                 GatedPoolArgs::kStateRows},
        .out = keys,
    });
  }
  device.store_recent({ring, fresh}, in.sequences);
  return keys;
}

}  // namespace cleave::layers

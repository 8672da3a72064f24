#include "layers/block_indexer.hpp"

#include "layers/key_pool.hpp"

namespace cleave::layers {

BlockIndexer::BlockIndexer(const IndexerSpec& spec, const WeightLoader& loader, const AttentionSite& site)
    : spec_(spec),
      rope_(site.rope),
      norm_epsilon_(site.norm_epsilon),
      queries_and_key_(loader.linear(site.name + "indexer.index_qk_proj", spec.query_cols() + spec.head_dim,
                                     site.hidden_size)),
      query_norm_(loader.norm_weight(site.name + "indexer.q_layernorm", spec.head_dim)),
      key_norm_(loader.norm_weight(site.name + "indexer.k_layernorm", spec.head_dim)),
      zero_gates_(loader.upload(std::vector<float>(std::int64_t{spec.tokens_per_key} * spec.head_dim),
                                spec.tokens_per_key)),
      unit_weights_(loader.upload(std::vector<float>(spec.heads, 1))) {}

std::array<cache::CacheTensorSpec, 2> BlockIndexer::tensors(const IndexerSpec& spec) {
  return {spec.keys(), open_pool_ring(spec, /*has_gates=*/false)};
}

void BlockIndexer::append_keys(const AttentionInput& in) const {
  Device& device = in.device;
  const Tensor projected = in.linear(in.x, queries_and_key_, in.scratch.index_queries);
  const Tensor keys = pool_keys(in, projected.slice_cols(spec_.query_cols(), spec_.head_dim),
                                in.cache.tensors[open_block], zero_gates_);
  if (keys.rows == 0) return;
  const Tensor angles = in.scratch.entry_angle_rows.reshape(device, keys.rows, rope_.cols());
  device.upload(in.closing_entries(rope_, spec_.tokens_per_key).angles, angles);
  device.rms_norm(keys, key_norm_, norm_epsilon_, keys);
  device.partial_rope(keys, spec_.head_dim, angles, spec_.rope_style);
  device.store_entries(keys, in.cache.tensors[block_keys], in.sequences);
}

std::optional<Selection> BlockIndexer::select(const AttentionInput& in, Tensor attention_queries) const {
  if (!spec_.selects(in)) return std::nullopt;
  const Tensor queries = in.scratch.index_queries.slice_cols(0, spec_.query_cols());
  in.device.rms_norm(queries, query_norm_, norm_epsilon_, queries);
  in.device.partial_rope(queries, spec_.head_dim, in.angles, spec_.rope_style);
  const Tensor weights = unit_weights_.repeat_row(queries.rows);
  return Selection{spec_.select(in, in.cache.tensors[block_keys], queries, weights, attention_queries),
                   spec_.tokens_per_key};
}

}  // namespace cleave::layers

#include "models/attention_costs.hpp"

#include "models/decoder_spec.hpp"

namespace cleave::models {
namespace {

// Every shard runs a whole indexer.
KeyScan index_scan(const layers::IndexerSpec& indexer, int tokens_per_row) {
  return {tokens_per_row, 0, indexer.head_dim, indexer.query_cols()};
}

void add_layer(const layers::GroupedQuerySpec& spec, int /*layer*/, int shards, AttentionCosts& costs) {
  const int query_cols = spec.query_cols() / shards;
  const int key_cols = spec.kv_heads_of_shard(shards) * spec.head_dim;
  costs.scratch_cols = 2 * (query_cols + key_cols);
  costs.scans.push_back({1, spec.window, 2 * key_cols, 2 * query_cols});
}

void add_layer(const layers::MlaSpec& spec, int /*layer*/, int shards, AttentionCosts& costs) {
  const int heads = spec.heads / shards;
  const layers::IndexerSpec indexer = spec.indexer.value_or(layers::IndexerSpec{});
  costs.scratch_cols = spec.query_cols() / shards + heads * spec.latent_cols() + indexer.query_cols();
  costs.scans.push_back({1, indexer.top_k, spec.latent_cols(), heads * (spec.latent_cols() + spec.kv_rank)});
  if (spec.indexer) costs.scans.push_back(index_scan(indexer, 1));
}

void add_layer(const layers::CompressedSpec& spec, int layer, int shards, AttentionCosts& costs) {
  const int query_cols = spec.heads / shards * spec.head_dim;
  const int ratio = spec.ratios[layer];
  const bool is_indexed = ratio == layers::CompressedSpec::kIndexedRatio;
  costs.scratch_cols = query_cols + spec.result_cols() + spec.indexer.query_cols();
  costs.scans.push_back({1, spec.window, spec.head_dim, 2 * query_cols});
  if (ratio > 0)
    costs.scans.push_back({ratio, is_indexed ? spec.indexer.top_k : 0, spec.head_dim, 2 * query_cols});
  if (is_indexed) costs.scans.push_back(index_scan(spec.indexer, ratio));
}

}  // namespace

AttentionCosts attention_costs(const DecoderSpec& spec, int shards) {
  AttentionCosts costs{.residual_cols = spec.residual.streams * spec.residual.hidden_size,
                       .tied_head = spec.tied_head};
  for (int layer = 0; layer < spec.layers(); ++layer)
    std::visit([&](const auto& attention) { add_layer(attention, layer, shards, costs); }, spec.attention);
  return costs;
}

}  // namespace cleave::models

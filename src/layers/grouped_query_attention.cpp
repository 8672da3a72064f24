#include "layers/grouped_query_attention.hpp"

#include <algorithm>
#include <iterator>

#include "layers/block_indexer.hpp"
#include "layers/fused_linear.hpp"

namespace cleave::layers {
namespace {

struct Columns : Run {
  Tensor of(Tensor x) const { return x.slice_cols(first, count); }
};

/// Where q, k or v lies in the fused projection's output: all that is computed, and this shard's heads.
struct Section {
  Columns projected, own;
};

/// Collects rows of a layer's projections for one fused matmul.
struct FusedRows {
  const WeightLoader& loader;
  const AttentionSite& site;
  bool has_bias;
  std::vector<StoredMatrix> parts;
  std::vector<float> bias;
  int rows = 0;

  Section add(const char* name, int cols, Columns own, bool takes_all) {
    const Columns taken = takes_all ? Columns{{0, cols}} : own;
    const int start = add_runs(name, cols, {taken});
    return {{{start, taken.count}}, {{start + own.first - taken.first, own.count}}};
  }

  /// Of a projection that has two runs of `head_dim` for each head, the first or the second.
  Section add_halves(const char* name, int cols, Columns own, int head_dim, int half) {
    std::vector<Run> runs;
    for (int col = own.first; col < own.first + own.count; col += head_dim)
      runs.push_back({2 * col + half * head_dim, head_dim});
    const Columns taken{{add_runs(name, 2 * cols, runs), own.count}};
    return {taken, taken};
  }

  /// Returns where they begin.
  int add_runs(const char* name, int cols, const std::vector<Run>& runs) {
    const StoredMatrix matrix = loader.matrix(site.name + name, cols, site.hidden_size);
    const std::vector<float> all_bias = loader.bias(site.name + name, cols, has_bias);
    const int start = rows;
    for (const auto& [first, count] : runs) {
      parts.push_back(matrix.slice_rows(first, count));
      if (has_bias) std::copy_n(all_bias.begin() + first, count, std::back_inserter(bias));
      rows += count;
    }
    return start;
  }
};

class GroupedQueryAttention final : public Attention {
 public:
  GroupedQueryAttention(const GroupedQuerySpec& spec, const WeightLoader& loader, const AttentionSite& site)
      : spec_(spec), norm_epsilon_(site.norm_epsilon) {
    const Cut heads = spec.cut_heads(loader.shard);
    const Columns own_queries{heads.held().times(spec.head_dim)};
    const Columns own_keys{spec.kv_heads_of(heads.held()).times(spec.head_dim)};

    FusedRows qkv{loader, site, spec.bias};
    // A norm over all heads makes every shard project them all.
    const bool norms_all_heads = spec.norm == QueryKeyNorm::all_heads;
    if (spec.has_output_gate) {
      queries_ = qkv.add_halves("q_proj", spec.query_cols(), own_queries, spec.head_dim, 0);
    } else {
      queries_ = qkv.add("q_proj", spec.query_cols(), own_queries, norms_all_heads);
    }
    keys_ = qkv.add("k_proj", spec.key_cols(), own_keys, norms_all_heads);
    values_ = qkv.add("v_proj", spec.key_cols(), own_keys, /*takes_all=*/false);
    if (spec.has_output_gate)
      gates_ = qkv.add_halves("q_proj", spec.query_cols(), own_queries, spec.head_dim, 1);
    qkv_ = {loader, qkv.parts, qkv.bias};
    result_cols = heads.times(spec.head_dim);
    output = {loader, site.name + "o_proj", site.hidden_size, spec.query_cols(), spec.bias};
    if (spec.norm != QueryKeyNorm::none) {
      const bool each_head = spec.norm == QueryKeyNorm::each_head;
      query_norm_ = loader.norm_weight(site.name + "q_norm", each_head ? spec.head_dim : spec.query_cols());
      key_norm_ = loader.norm_weight(site.name + "k_norm", each_head ? spec.head_dim : spec.key_cols());
    }
    if (spec.indexer) indexer_.emplace(*spec.indexer, loader, site);
  }

  void append_kv(const AttentionInput& in) const override { project(in); }

  Tensor attend(const AttentionInput& in) const override {
    const Tensor qkv = project(in);
    const Tensor queries = queries_.own.of(qkv);
    const Tensor heads = in.scratch.heads.reshape(in.device, queries.rows, queries.cols);
    if (indexer_) {
      in.device.copy(queries, heads);
      attend_sparsely(in, heads, indexer_->select(in, heads));
    } else {
      in.device.attention({queries, cache_of(in), spec_.scale, spec_.window, heads});
    }
    if (spec_.has_output_gate) in.device.gate({heads, gates_.own.of(qkv), heads});
    return heads;
  }

 private:
  static PagedKv cache_of(const AttentionInput& in) {
    return {in.cache.keys_and_values.pages, in.cache.keys_and_values.shape, in.sequences};
  }

  /// Stores the keys and values, and returns the fused projection's output.
  Tensor project(const AttentionInput& in) const {
    Device& device = in.device;
    device.linears(in.x, qkv_.onto(device, in.x.rows, in.scratch.queries));
    const Tensor qkv = in.scratch.queries;
    if (spec_.norm != QueryKeyNorm::none) {
      device.rms_norm(queries_.projected.of(qkv), query_norm_, norm_epsilon_, queries_.projected.of(qkv));
      device.rms_norm(keys_.projected.of(qkv), key_norm_, norm_epsilon_, keys_.projected.of(qkv));
    }
    if (spec_.clip > 0) device.clamp(qkv, spec_.clip);
    device.partial_rope(qkv.slice_cols(0, values_.projected.first), spec_.head_dim, in.angles,
                        RopeStyle::neox);
    device.move_overflow_to_keys(keys_.own.of(qkv), values_.own.of(qkv), cache_of(in).shape.dtype);
    if (indexer_) {
      device.store_entries(qkv.slice_cols(keys_.own.first, 2 * keys_.own.count), in.cache.tensors.front(),
                           in.sequences);
      indexer_->append_keys(in);
    } else {
      device.store_kv(keys_.own.of(qkv), values_.own.of(qkv), cache_of(in));
    }
    return qkv;
  }

  /// The cache has a plain row for each token, its keys and then its values, so that any selection can be
  /// read in place. Each KV head is then attention with one KV head.
  void attend_sparsely(const AttentionInput& in, Tensor heads, std::optional<Selection> selection) const {
    const int kv_heads = keys_.own.count / spec_.head_dim;
    const int group_cols = heads.cols / kv_heads;
    for (int head = 0; head < kv_heads; ++head) {
      CacheTensor own = in.cache.tensors.front();
      own.rows = own.rows.slice_cols(head * spec_.head_dim, keys_.own.count + spec_.head_dim);
      in.device.latent_attention({.heads = heads.slice_cols(head * group_cols, group_cols),
                                  .key_cols = spec_.head_dim,
                                  .value_cols = spec_.head_dim,
                                  .scale = spec_.scale,
                                  .sequences = in.sequences,
                                  .entries = own,
                                  .selection = selection,
                                  .value_offset = keys_.own.count});
    }
  }

  GroupedQuerySpec spec_;
  float norm_epsilon_;
  Section queries_, keys_, values_, gates_;
  FusedLinear qkv_;
  Scratch query_norm_, key_norm_;
  std::optional<BlockIndexer> indexer_;
};

}  // namespace

Cut GroupedQuerySpec::cut_heads(const Shard& shard) const {
  const int group = heads / kv_heads;
  if (shard.count <= kv_heads) return shard.cut(kv_heads).times(group);
  const Cut shards = Shard{0, kv_heads}.cut(shard.count);
  Cut cut{{0}, shard.index};
  for (int kv_head = 0; kv_head < kv_heads; ++kv_head) {
    const auto [first, count] = shards.of(kv_head);
    Shard team{0, count};
    if (!shard.shares.empty()) team.shares.assign(&shard.shares[first], &shard.shares[first] + count);
    const Cut queries = team.cut(group);
    for (const int edge : std::span(queries.edges).subspan(1)) cut.edges.push_back(kv_head * group + edge);
  }
  return cut;
}

AttentionShape GroupedQuerySpec::shape(double hidden_size, const Shard& shard) const {
  const Run own = cut_heads(shard).held();
  const int own_query_cols = own.count * head_dim;
  const int own_key_cols = kv_heads_of(own).count * head_dim;
  const int gate_cols = has_output_gate ? query_cols() : 0;
  AttentionShape layer{
      .state = {kv_heads_of(own).count, head_dim},
      .result_cols = query_cols(),
      .parameters = hidden_size * (2 * (query_cols() + key_cols()) + gate_cols),
      .scratch_cols = 2 * (own_query_cols + own_key_cols) + (has_output_gate ? own_query_cols : 0),
      .scans = {{1, window, 2 * own_key_cols, 2 * own_query_cols}}};
  if (!indexer) return layer;
  layer.state = {.tensors = {{.cols = 2 * own_key_cols, .tokens_per_entry = 1}}};
  std::ranges::copy(BlockIndexer::tensors(*indexer), std::back_inserter(layer.state.tensors));
  layer.scans.front().max_rows = indexer->top_k * indexer->tokens_per_key;
  layer.scans.push_back(indexer->scan());
  return layer;
}

std::unique_ptr<const Attention> GroupedQuerySpec::load(const WeightLoader& loader,
                                                        const AttentionSite& site) const {
  return std::make_unique<GroupedQueryAttention>(*this, loader, site);
}

}  // namespace cleave::layers

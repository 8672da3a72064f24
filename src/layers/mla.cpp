#include "layers/mla.hpp"

#include "layers/key_pool.hpp"

namespace cleave::layers {
namespace {

constexpr float kIndexNormEpsilon = 1e-6F;

enum CacheTensorIndex { latents, index_keys, open_pool };

/// MLA with weight absorption: W_UK is folded into the queries and W_UV applied to the results, so attention
/// runs on the cached latents. Prefill does the same as decode, so that both give the same bits.
class Mla final : public Attention {
 public:
  Mla(const MlaSpec& spec, const WeightLoader& loader, const AttentionSite& site)
      : spec_(spec), heads_(loader.shard.cut(spec.heads).held().count) {
    const std::string& name = site.name;
    const Cut heads = loader.shard.cut(spec.heads);
    const Run own_queries = heads.held().times(spec.nope_dim + spec.rotary_dim);
    if (spec.query_rank > 0) {
      query_down_ = shared.add({loader, name + "q_a_proj", spec.query_rank, site.hidden_size, spec.bias});
      query_norm_ = loader.norm_weight(name + "q_a_layernorm", spec.query_rank);
      query_ = loader.linear(own_queries, name + "q_b_proj", spec.query_cols(), spec.query_rank);
    } else {
      query_ = loader.linear(own_queries, name + "q_proj", spec.query_cols(), site.hidden_size);
    }
    kv_down_ =
        shared.add({loader, name + "kv_a_proj_with_mqa", spec.latent_cols(), site.hidden_size, spec.bias});
    latent_norm_ = loader.norm_weight(name + "kv_a_layernorm", spec.kv_rank);
    load_up_projections(loader, name, heads.held().first);
    result_cols = heads.times(spec.value_dim);
    output = {loader, name + "o_proj", site.hidden_size, spec.result_cols(), spec.bias};
    if (spec.indexer && !spec.shares_top_k)
      load_indexer(*spec.indexer, loader, name + "indexer.", site.hidden_size);
  }

  void append_kv(const AttentionInput& in) const override {
    Device& device = in.device;
    const Tensor rows = in.project(kv_down_, in.scratch.keys);
    const Tensor latent = rows.slice_cols(0, spec_.kv_rank);
    const Tensor rotary_key = rows.slice_cols(spec_.kv_rank, spec_.rotary_dim);
    device.rms_norm(latent, latent_norm_, spec_.norm_epsilon, latent);
    if (spec_.rotary_dim > 0) {
      device.rope(rotary_key, in.angles, spec_.rope_style);
      device.move_overflow_to_keys(rotary_key, latent, in.cache.tensors[latents].rows.dtype);
    }
    device.store_entries(rows, in.cache.tensors[latents], in.sequences);
    if (indexer_) append_index_keys(in, indexer_->spec);
  }

  Tensor attend(const AttentionInput& in) const override {
    Device& device = in.device;
    append_kv(in);
    Tensor source = in.x;
    if (query_down_ != nullptr) {
      source = in.project(query_down_, in.scratch.query_latent);
      device.rms_norm(source, query_norm_, spec_.norm_epsilon, source);
    }
    const Tensor queries = in.linear(source, query_, in.scratch.queries);
    const Tensor heads = in.scratch.heads.reshape(device, in.x.rows, heads_ * spec_.latent_cols());
    device.linear_by_group(queries, w_uk_, heads);
    if (spec_.rotary_dim > 0) {
      const Tensor rotary = heads.split_rows(heads_).slice_cols(spec_.kv_rank, spec_.rotary_dim);
      device.copy(queries.split_rows(heads_).slice_cols(spec_.nope_dim, spec_.rotary_dim), rotary);
      device.rope(rotary, in.angles, spec_.rope_style);
    }

    device.latent_attention({
        .heads = heads,
        .key_cols = spec_.latent_cols(),
        .value_cols = spec_.kv_rank,
        .scale = spec_.scale,
        .sequences = in.sequences,
        .entries = in.cache.tensors[latents],
        .selection = select(in, source, heads),
    });
    const Tensor values = in.scratch.queries.reshape(device, in.x.rows, heads_ * spec_.value_dim);
    device.linear_by_group(heads, w_uv_, values);
    return values;
  }

 private:
  void append_index_keys(const AttentionInput& in, const IndexerSpec& indexer) const {
    const Tensor rows = in.project(index_key_, in.scratch.keys);
    Tensor keys = rows.slice_cols(0, indexer.head_dim);
    in.device.layer_norm(keys, index_norm_, kIndexNormEpsilon);
    if (spec_.rotary_dim > 0) in.device.partial_rope(keys, keys.cols, in.angles, indexer.rope_style);
    if (spec_.pools_keys) keys = pool_keys(in, rows, in.cache.tensors[open_pool], pool_gate_bias_);
    in.device.store_entries(keys, in.cache.tensors[index_keys], in.sequences);
  }

  std::optional<Selection> select(const AttentionInput& in, Tensor query_latent, Tensor heads) const {
    if (!spec_.indexer || !spec_.indexer->selects(in)) return std::nullopt;
    const int pool = spec_.indexer->tokens_per_key;
    if (!indexer_) return Selection{in.top_k, pool};
    in.device.linears(query_latent, std::array{indexer_->query_projection(in)});
    in.project(std::array{indexer_->weight_projection(in)});
    return Selection{indexer_->top_k(in, in.cache.tensors[index_keys], heads), pool};
  }

  /// kv_b_proj has each head's W_UK and then its W_UV. GGUF keeps the two apart, with W_UK already
  /// transposed.
  void load_up_projections(const WeightLoader& loader, const std::string& name, int first_head) {
    const auto own_heads = [&](const char* matrix, int head_rows, int cols) {
      const StoredMatrix all = loader.matrix(name + matrix, spec_.heads * head_rows, cols);
      std::vector<StoredMatrix> heads(heads_);
      for (std::int64_t head = 0; head < heads_; ++head)
        heads[head] = all.slice_rows((first_head + head) * head_rows, head_rows);
      return heads;
    };
    std::vector<StoredMatrix> w_uk, w_uv;
    if (!loader.contains(name + "kv_b_proj.weight") && loader.contains(name + "k_b_proj.weight")) {
      w_uk = own_heads("k_b_proj", spec_.kv_rank, spec_.nope_dim);
      w_uv = own_heads("v_b_proj", spec_.value_dim, spec_.kv_rank);
    } else {
      for (const StoredMatrix& both :
           own_heads("kv_b_proj", spec_.nope_dim + spec_.value_dim, spec_.kv_rank)) {
        w_uk.push_back(transpose(both.slice_rows(0, spec_.nope_dim)));
        w_uv.push_back(both.slice_rows(spec_.nope_dim, spec_.value_dim));
      }
    }
    for (int head = 0; head < heads_; ++head) {
      w_uk_.push_back(loader.pack(w_uk[head], WeightUse::dense));
      w_uv_.push_back(loader.pack(w_uv[head], WeightUse::dense));
    }
  }

  void load_indexer(IndexerSpec spec, const WeightLoader& loader, const std::string& name, int hidden_size) {
    indexer_ = Indexer{spec, 0, loader.linear(name + "wq_b", spec.query_cols(), spec_.query_rank),
                       shared.add({loader, name + "weights_proj", spec.heads, hidden_size})};
    StoredMatrix key = loader.matrix(name + "wk", spec.head_dim, hidden_size);
    if (spec_.pools_keys) {
      key = stack(key, loader.tensor(name + "index_kpool_compress_gate", {spec.head_dim, hidden_size}));
      pool_gate_bias_ =
          loader.floats(name + "index_kpool_compress_ape", {spec.tokens_per_key, spec.head_dim});
    }
    index_key_ = shared.add({loader, key});
    const StoredMatrix norm_weight = loader.tensor(name + "k_norm.weight", {spec.head_dim});
    index_norm_ =
        loader.upload(stack(norm_weight, loader.tensor(name + "k_norm.bias", {spec.head_dim})).read_all(), 2);
  }

  MlaSpec spec_;
  int heads_;  // of this shard
  const SharedLinear *query_down_ = nullptr, *kv_down_ = nullptr;
  WeightPtr query_;
  std::vector<WeightPtr> w_uk_, w_uv_;  // by head
  Scratch query_norm_, latent_norm_;
  std::optional<Indexer> indexer_;
  const SharedLinear* index_key_ = nullptr;
  Scratch index_norm_, pool_gate_bias_;
};

}  // namespace

AttentionShape MlaSpec::shape(double hidden_size, const Shard& shard) const {
  const int own_heads = shard.cut(heads).held().count;
  const double queries =
      query_rank > 0 ? query_rank * (hidden_size + query_cols()) : hidden_size * query_cols();
  AttentionShape layer{.state = {.tensors = {{.cols = latent_cols(), .tokens_per_entry = 1}}},
                       .result_cols = result_cols(),
                       .parameters = queries + hidden_size * (latent_cols() + result_cols()) +
                                     1.0 * kv_rank * heads * (nope_dim + value_dim),
                       .scratch_cols = own_heads * (nope_dim + rotary_dim + latent_cols()) +
                                       (indexer ? indexer->query_cols() : 0),
                       .scans = {{1, indexer ? indexer->top_k * indexer->tokens_per_key : 0, latent_cols(),
                                  own_heads * (latent_cols() + kv_rank)}},
                       .shared_cols = query_rank + latent_cols()};
  if (indexer && !shares_top_k) {
    layer.state.tensors.push_back(indexer->keys());
    if (pools_keys) layer.state.tensors.push_back(open_pool_ring(*indexer, /*has_gates=*/true));
    layer.scans.push_back(indexer->scan());
    layer.shared_cols += indexer->heads + (pools_keys ? 2 : 1) * indexer->head_dim;
  }
  return layer;
}

std::unique_ptr<const Attention> MlaSpec::load(const WeightLoader& loader, const AttentionSite& site) const {
  return std::make_unique<Mla>(*this, loader, site);
}

}  // namespace cleave::layers

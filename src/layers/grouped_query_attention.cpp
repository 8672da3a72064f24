#include "layers/grouped_query_attention.hpp"

#include <algorithm>
#include <iterator>

namespace cleave::layers {
namespace {

struct Columns {
  int first = 0;
  int count = 0;
};

class GroupedQueryAttention final : public Attention {
 public:
  GroupedQueryAttention(const GroupedQuerySpec& spec, const WeightLoader& loader, const AttentionSite& site)
      : spec_(spec), norm_epsilon_(site.norm_epsilon) {
    const Shard shard = loader.shard;
    const Columns own_queries{shard.first_of(spec.query_cols()), spec.query_cols() / shard.count};
    const Columns own_keys{shard.index * spec.kv_heads / shard.count * spec.head_dim,
                           spec.kv_heads_of_shard(shard.count) * spec.head_dim};

    StoredMatrix qkv;
    std::vector<float> qkv_bias;
    const auto add_section = [&](const char* name, int cols, Columns own, bool is_normed_whole) {
      const Columns projected = is_normed_whole ? Columns{0, cols} : own;
      const int start = static_cast<int>(qkv.rows);
      const StoredMatrix rows = loader.matrix(site.name + name, cols, site.hidden_size)
                                    .slice_rows(projected.first, projected.count);
      qkv = start == 0 ? rows : stack(qkv, rows);
      const std::vector<float> bias = loader.bias(site.name + name, cols, spec.bias);
      if (spec.bias)
        std::copy_n(bias.begin() + projected.first, projected.count, std::back_inserter(qkv_bias));
      return Section{{start, projected.count}, {start + own.first - projected.first, own.count}};
    };
    // A norm over all heads makes every shard project them all.
    queries_ = add_section("q_proj", spec.query_cols(), own_queries, spec.norm == QueryKeyNorm::all_heads);
    keys_ = add_section("k_proj", spec.key_cols(), own_keys, spec.norm == QueryKeyNorm::all_heads);
    values_ = add_section("v_proj", spec.key_cols(), own_keys, false);
    qkv_ = loader.pack(qkv, WeightUse::dense, qkv_bias);
    output_ = loader.linear(site.name + "o_proj", site.hidden_size, spec.query_cols(), spec.bias);
    if (spec.norm != QueryKeyNorm::none) {
      const bool each_head = spec.norm == QueryKeyNorm::each_head;
      query_norm_ = loader.norm_weight(site.name + "q_norm", each_head ? spec.head_dim : spec.query_cols());
      key_norm_ = loader.norm_weight(site.name + "k_norm", each_head ? spec.head_dim : spec.key_cols());
    }
  }

  void append_kv(const AttentionInput& in) const override { project(in); }

  Tensor attend(const AttentionInput& in) const override {
    const Tensor queries = project(in);
    const Tensor heads = in.scratch.heads.reshape(in.device, queries.rows, queries.cols);
    in.device.attention({queries, cache_of(in), spec_.scale, spec_.window, heads});
    return heads;
  }

  const Weight& output() const override { return *output_; }

 private:
  /// Where q, k or v lies in the fused projection's output: all that is computed, and this shard's heads.
  struct Section {
    Columns projected, own;
  };

  static PagedKv cache_of(const AttentionInput& in) {
    return {in.cache.keys_and_values.pages, in.cache.keys_and_values.shape, in.sequences};
  }

  /// Stores the keys and values, and returns the queries.
  Tensor project(const AttentionInput& in) const {
    const Tensor qkv = in.linear(in.x, qkv_, in.scratch.queries);
    const auto view = [&](Columns columns) { return qkv.slice_cols(columns.first, columns.count); };
    if (spec_.norm != QueryKeyNorm::none) {
      in.device.rms_norm(view(queries_.projected), query_norm_, norm_epsilon_, view(queries_.projected));
      in.device.rms_norm(view(keys_.projected), key_norm_, norm_epsilon_, view(keys_.projected));
    }
    if (spec_.clip > 0) in.device.clamp(qkv, spec_.clip);
    in.device.rope(qkv.slice_cols(0, values_.projected.first), in.angles, RopeStyle::neox);
    in.device.move_overflow_to_keys(view(keys_.own), view(values_.own), cache_of(in).shape.dtype);
    in.device.store_kv(view(keys_.own), view(values_.own), cache_of(in));
    return view(queries_.own);
  }

  GroupedQuerySpec spec_;
  float norm_epsilon_;
  Section queries_, keys_, values_;
  WeightPtr qkv_, output_;
  Scratch query_norm_, key_norm_;
};

}  // namespace

AttentionShape GroupedQuerySpec::shape(double hidden_size, int shards) const {
  const int own_query_cols = query_cols() / shards;
  const int own_key_cols = kv_heads_of_shard(shards) * head_dim;
  return {.state = {kv_heads_of_shard(shards), head_dim},
          .result_cols = query_cols(),
          .parameters = 2 * hidden_size * (query_cols() + key_cols()),
          .scratch_cols = 2 * (own_query_cols + own_key_cols),
          .scans = {{1, window, 2 * own_key_cols, 2 * own_query_cols}}};
}

std::unique_ptr<const Attention> GroupedQuerySpec::load(const WeightLoader& loader,
                                                        const AttentionSite& site) const {
  return std::make_unique<GroupedQueryAttention>(*this, loader, site);
}

}  // namespace cleave::layers

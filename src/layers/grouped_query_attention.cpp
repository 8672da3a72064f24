#include "layers/grouped_query_attention.hpp"

namespace cleave {
namespace {

class GroupedQueryAttention final : public Attention {
 public:
  GroupedQueryAttention(const GroupedQuerySpec& spec, const WeightLoader& loader, const AttentionSite& site)
      : spec_(spec), norm_epsilon_(site.norm_epsilon) {
    StoredMatrix qkv = loader.matrix(site.name + "q_proj", spec.query_cols(), site.hidden_size);
    std::vector<float> qkv_bias = loader.bias(site.name + "q_proj", spec.query_cols(), spec.bias);
    for (const char* part : {"k_proj", "v_proj"}) {
      qkv = stack(qkv, loader.matrix(site.name + part, spec.key_cols(), site.hidden_size));
      const std::vector<float> bias = loader.bias(site.name + part, spec.key_cols(), spec.bias);
      qkv_bias.insert(qkv_bias.end(), bias.begin(), bias.end());
    }
    qkv_ = loader.pack(qkv, WeightUse::dense, qkv_bias);
    output_ = loader.linear(site.name + "o_proj", site.hidden_size, spec.query_cols(), spec.bias);
    if (spec.norm != QueryKeyNorm::none) {
      const bool each_head = spec.norm == QueryKeyNorm::each_head;
      query_gain_ = loader.gain(site.name + "q_norm", each_head ? spec.head_dim : spec.query_cols());
      key_gain_ = loader.gain(site.name + "k_norm", each_head ? spec.head_dim : spec.key_cols());
    }
  }

  void remember(const AttentionInput& in) const override { project(in); }

  void attend(const AttentionInput& in, Tensor out) const override {
    const Tensor queries = project(in);
    const Tensor heads = in.scratch.heads.reshape(in.device, queries.rows, queries.cols);
    in.device.attention({queries, cache_of(in), spec_.scale, spec_.window, heads});
    in.device.linear(heads, *output_, out);
  }

 private:
  static PagedKv cache_of(const AttentionInput& in) {
    return {in.cache.keys_and_values.pages, in.cache.keys_and_values.shape, in.sequences};
  }

  /// Stores the keys and values, and returns the queries.
  Tensor project(const AttentionInput& in) const {
    const Tensor qkv = in.linear(in.x, qkv_, in.scratch.queries);
    const Tensor queries = qkv.slice_cols(0, spec_.query_cols());
    const Tensor keys = qkv.slice_cols(queries.cols, spec_.key_cols());
    const Tensor values = qkv.slice_cols(queries.cols + keys.cols, spec_.key_cols());
    if (spec_.norm != QueryKeyNorm::none) {
      in.device.rms_norm(queries, query_gain_, norm_epsilon_, queries);
      in.device.rms_norm(keys, key_gain_, norm_epsilon_, keys);
    }
    if (spec_.clip > 0) in.device.clamp(qkv, spec_.clip);
    in.device.rotate(qkv.slice_cols(0, queries.cols + keys.cols), in.angles, Pairing::halves);
    in.device.store_kv(keys, values, cache_of(in));
    return queries;
  }

  GroupedQuerySpec spec_;
  float norm_epsilon_;
  WeightPtr qkv_, output_;
  Scratch query_gain_, key_gain_;
};

}  // namespace

std::unique_ptr<const Attention> GroupedQuerySpec::load(const WeightLoader& loader,
                                                        const AttentionSite& site) const {
  return std::make_unique<GroupedQueryAttention>(*this, loader, site);
}

}  // namespace cleave

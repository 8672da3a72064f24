#include "layers/grouped_query_attention.hpp"

namespace cleave {

GroupedQueryAttention::GroupedQueryAttention(const WeightLoader& loader, const std::string& name,
                                             const AttentionSpec& spec, int hidden_size, float norm_epsilon)
    : spec_(spec), norm_epsilon_(norm_epsilon) {
  StoredMatrix qkv = loader.matrix(name + ".q_proj", spec.query_cols(), hidden_size);
  std::vector<float> qkv_bias = loader.bias(name + ".q_proj", spec.query_cols(), spec.bias);
  for (const char* part : {".k_proj", ".v_proj"}) {
    qkv = stack(qkv, loader.matrix(name + part, spec.key_cols(), hidden_size));
    const std::vector<float> bias = loader.bias(name + part, spec.key_cols(), spec.bias);
    qkv_bias.insert(qkv_bias.end(), bias.begin(), bias.end());
  }
  qkv_ = loader.pack(qkv, WeightUse::dense, qkv_bias);
  output_ = loader.pack(loader.matrix(name + ".o_proj", hidden_size, spec.query_cols()), WeightUse::dense,
                        loader.bias(name + ".o_proj", hidden_size, spec.bias));
  if (spec.norm != QueryKeyNorm::none) {
    const bool each_head = spec.norm == QueryKeyNorm::each_head;
    query_gain_ = loader.gain(name + ".q_norm", each_head ? spec.head_dim : spec.query_cols());
    key_gain_ = loader.gain(name + ".k_norm", each_head ? spec.head_dim : spec.key_cols());
  }
}

Tensor GroupedQueryAttention::project(Device& device, Stage& stage, const PagedKv& cache) const {
  const Tensor qkv = stage.projections.reshape(device, stage.normed.rows, qkv_->outputs);
  const Tensor queries = qkv.slice_cols(0, spec_.query_cols());
  const Tensor keys = qkv.slice_cols(queries.cols, spec_.key_cols());
  const Tensor values = qkv.slice_cols(queries.cols + keys.cols, spec_.key_cols());

  device.linear(stage.normed, *qkv_, qkv);
  if (spec_.norm != QueryKeyNorm::none) {
    device.rms_norm(queries, query_gain_, norm_epsilon_, queries);
    device.rms_norm(keys, key_gain_, norm_epsilon_, keys);
  }
  if (spec_.clip > 0) device.clamp(qkv, spec_.clip);
  device.rotate(qkv.slice_cols(0, queries.cols + keys.cols), stage.angles);
  device.store_kv(keys, values, cache);
  return queries;
}

void GroupedQueryAttention::attend(Device& device, Stage& stage, Tensor queries, const PagedKv& cache) const {
  const Tensor heads = stage.heads.reshape(device, queries.rows, queries.cols);
  device.attention({queries, cache, spec_.scale, spec_.window, heads});
  device.linear(heads, *output_, stage.update.reshape(device, queries.rows, output_->outputs));
}

}  // namespace cleave

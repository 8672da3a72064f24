#pragma once

#include <memory>
#include <string>

#include "cache/kv_cache.hpp"
#include "layers/stage.hpp"
#include "layers/weight_loader.hpp"

namespace cleave {

enum class QueryKeyNorm { none, each_head, all_heads };

struct AttentionSpec {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float scale = 1;
  bool bias = false;
  QueryKeyNorm norm = QueryKeyNorm::none;
  float clip = 0;  // of queries, keys and values; 0 is none
  int window = 0;  // 0 is none

  int query_cols() const { return heads * head_dim; }
  int key_cols() const { return kv_heads * head_dim; }
};

class GroupedQueryAttention {
 public:
  GroupedQueryAttention(const WeightLoader& loader, const std::string& name, const AttentionSpec& spec,
                        int hidden_size, float norm_epsilon);

  /// Stores the keys and values of `stage.normed`, and returns its queries.
  Tensor project(Device& device, Stage& stage, const PagedKv& cache) const;
  /// Fills `stage.update`.
  void attend(Device& device, Stage& stage, Tensor queries, const PagedKv& cache) const;

 private:
  AttentionSpec spec_;
  float norm_epsilon_;
  std::unique_ptr<const Weight> qkv_, output_;
  Scratch query_gain_, key_gain_;
};

}  // namespace cleave

#include "checkpoint/gguf/inverses.hpp"

#include <algorithm>

#include "base/elementary.hpp"
#include "tensor/reorder.hpp"

namespace cleave::checkpoint {
namespace {

/// Takes `count` items as matrices of `rows` by `cols`, and transposes each.
RunOrder transposing_order(std::int64_t count, std::int64_t rows, std::int64_t cols) {
  RunOrder order(count);
  for (std::int64_t index = 0; index < count; ++index) {
    const std::int64_t inner = index % (rows * cols);
    order[index] = index - inner + inner % rows * cols + inner / rows;
  }
  return order;
}

RunOrder value_head_order(const GgufSizes& sizes) {
  return transposing_order(sizes.value_heads, sizes.value_heads / sizes.key_heads, sizes.key_heads);
}

StoredMatrix map_values(const StoredMatrix& matrix, float (*function)(float)) {
  return {matrix.rows, matrix.cols, WeightEncoding::float32,
          [read = matrix.read, function](std::int64_t first, std::span<float> out) {
            read(first, out);
            std::ranges::transform(out, out.begin(), function);
          }};
}

}  // namespace

GgufSizes::GgufSizes(const Config& config)
    : hidden_size(config.size("hidden_size", 1)),
      residual_streams(config.size("hc_count", 1)),
      head_dim(
          config.size("head_dim", static_cast<int>(hidden_size) / config.size("num_attention_heads", 1))),
      kv_cols(config.size("num_key_value_heads", 1) * head_dim),
      key_heads(config.size("linear_num_key_heads", 1)),
      value_heads(config.size("linear_num_value_heads", 1)),
      value_cols(config.size("linear_value_head_dim", 1) * value_heads) {}

StoredMatrix split_rotary_pairs(const StoredMatrix& matrix, const GgufSizes& sizes) {
  return reorder_rows(matrix, transposing_order(matrix.rows, sizes.head_dim / 2, 2));
}

StoredMatrix group_value_rows(const StoredMatrix& matrix, const GgufSizes& sizes) {
  return reorder_rows(matrix, value_head_order(sizes));
}

StoredMatrix group_value_cols(const StoredMatrix& matrix, const GgufSizes& sizes) {
  return sizes.value_heads == sizes.key_heads ? matrix : reorder_cols(matrix, value_head_order(sizes));
}

StoredMatrix group_last_rows(const StoredMatrix& matrix, const GgufSizes& sizes) {
  const std::int64_t first = matrix.rows - sizes.value_cols;
  return stack(matrix.slice_rows(0, first),
               group_value_rows(matrix.slice_rows(first, sizes.value_cols), sizes));
}

// Exact for all that the converter writes, so the loader's 1 + weight gives the file's value back.
StoredMatrix less_one(const StoredMatrix& matrix, const GgufSizes& /*sizes*/) {
  return map_values(matrix, [](float weight) { return weight - 1; });
}

StoredMatrix log_of_rates(const StoredMatrix& matrix, const GgufSizes& /*sizes*/) {
  return map_values(matrix, [](float rate) {
    if (rate > 0) throw Error("an ssm_a tensor holds {}, but a rate of decay cannot be above zero", rate);
    return static_cast<float>(math::log(-rate));
  });
}

StoredMatrix grouped_log_of_rates(const StoredMatrix& matrix, const GgufSizes& sizes) {
  return group_value_rows(log_of_rates(matrix, sizes), sizes);
}

}  // namespace cleave::checkpoint

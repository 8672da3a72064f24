#pragma once

#include <cstdint>

#include "checkpoint/config.hpp"
#include "tensor/stored_matrix.hpp"

// The inverses of what llama.cpp's converter does to a tensor. Each keeps the shape, takes a vector as one
// column, and reads nothing until its result is read.
namespace cleave::checkpoint {

/// The sizes that they depend on. One that the family lacks is 1.
struct GgufSizes {
  explicit GgufSizes(const Config& config);

  std::int64_t hidden_size, residual_streams;
  std::int64_t head_dim, kv_cols;                   // of grouped-query attention
  std::int64_t key_heads, value_heads, value_cols;  // of Gated DeltaNet
};

using Inverse = StoredMatrix (*)(const StoredMatrix&, const GgufSizes&);

/// The converter interleaves the halves of each query and key head, so that RoPE turns adjacent pairs.
StoredMatrix split_rotary_pairs(const StoredMatrix& matrix, const GgufSizes& sizes);

// It deals Gated DeltaNet's value heads out to the key heads in turn; transformers has each one's together.
StoredMatrix group_value_rows(const StoredMatrix& matrix, const GgufSizes& sizes);
StoredMatrix group_value_cols(const StoredMatrix& matrix, const GgufSizes& sizes);
/// For the rows of queries, keys and values.
StoredMatrix group_last_rows(const StoredMatrix& matrix, const GgufSizes& sizes);

/// It adds 1 to the weights of zero-centred norms.
StoredMatrix less_one(const StoredMatrix& matrix, const GgufSizes& sizes);

/// It stores -exp(A_log).
StoredMatrix log_of_rates(const StoredMatrix& matrix, const GgufSizes& sizes);
StoredMatrix grouped_log_of_rates(const StoredMatrix& matrix, const GgufSizes& sizes);

}  // namespace cleave::checkpoint

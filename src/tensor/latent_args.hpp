#pragma once

#include <optional>
#include <span>

#include "tensor/sequence.hpp"

// The arguments of the operations that DeepSeek's models add.
namespace cleave::inline tensor {

/// Narrows a token's entries to the `top_k` with the highest sum, over heads, of weight * relu(query . key).
/// Ties go to the earlier entry.
struct IndexerTopK {
  CacheTensor keys;  // one for each entry
  Tensor queries;    // [tokens, heads * keys.cols]
  Tensor weights;    // [tokens, heads]
  int top_k = 0;
};

/// The latest tokens, each of which has a row of its own.
struct RecentRows {
  CacheTensor ring;  // as it was before the batch
  Tensor fresh;      // the batch's own, in the ring's type
};

/// All heads attend to the same rows, and the start of a row is also its value. A token's rows are its
/// window, oldest first, and then its entries.
struct LatentAttentionArgs {
  Tensor heads;  // [tokens, heads * key_cols]; each result replaces the start of its query
  int key_cols = 0;
  int value_cols = 0;
  float scale = 1;
  std::span<const SequenceSpan> sequences;
  std::optional<RecentRows> window;
  std::optional<CacheTensor> entries;  // with the batch's own
  std::optional<IndexerTopK> indexer;
  std::optional<Tensor> sinks;  // [1, heads]: one more logit in each softmax, which has no value
};

/// Averages runs of tokens into entries, each channel under its own softmax of the gates. If tokens have
/// twice the columns of an entry, their first halves go to the next entry and their second halves to this
/// one.
struct PoolArgs {
  /// The rows of a state slot for each entry that is open: a running softmax.
  static constexpr int kStateRows = 3;

  Tensor values, gates;
  Tensor gate_bias;  // a row for each token of a run
  std::span<const SequenceSpan> sequences;
  CacheTensor open;  // float32
  Tensor out;        // a row for each entry that the batch closes
};

/// Pools, and stores each entry that closes after an RMS norm and RoPE, as for NormRopeArgs.
struct CompressArgs {
  PoolArgs pool;  // whose `out` is only scratch
  Tensor norm_weight;
  float epsilon = 0;
  std::span<const float> angles;  // a row for each entry that closes
  Tensor angle_rows;              // scratch of their shape
  CacheTensor entries;
};

/// The reading side of a hyper-connection, for a residual of n streams.
struct HcPreArgs {
  Tensor streams;  // [tokens, n * out.cols]
  /// A row for each coefficient: n to read with, and then, unless that is all, n to write with and n * n to
  /// carry the streams over.
  Tensor projection;
  Tensor scale_and_bias;  // [2, coefficients]
  float norm_epsilon = 0;
  float epsilon = 0;
  int sinkhorn_iterations = 0;
  Tensor coefficients;  // [tokens, coefficients]
  Tensor out;
  std::optional<Tensor> norm_weight;  // of an RMS norm of `out`
};

}  // namespace cleave::inline tensor

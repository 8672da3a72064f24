#pragma once

#include <optional>
#include <span>

#include "tensor/sequence.hpp"

// The arguments of DeepSeek's operations: MLA, sparse attention, the KV compressor and hyper-connections.
// An entry is a row of a paged cache tensor: one token's latent, or several tokens' compressed KV.
namespace cleave::inline tensor {

/// The indexer of sparse attention keeps the keys with the highest sum, over its heads, of weight *
/// relu(query . key). Ties go to the earlier key.
struct IndexerTopK {
  CacheTensor keys;
  Tensor queries;  // [tokens, heads * keys.cols]
  Tensor weights;  // [tokens, heads]
  std::span<const SequenceSpan> sequences;
  /// [tokens, k]: the numbers of the kept keys, ascending. A token with no more than k keys has no row
  /// written.
  Tensor top_k;
  /// Any selection would hide a score that is not finite, so its token's row here begins with NaN instead.
  Tensor attention_queries;
};

/// The entries that sparse attention sees: those of the pools that the indexer kept, and of the open pool.
struct Selection {
  Tensor top_k;
  int pool = 1;  // the entries that one key of the indexer stands for

  auto operator<=>(const Selection&) const = default;
  /// How many of its `entries` a token sees.
  constexpr int count_among(int entries) const {
    return entries / pool > top_k.cols ? top_k.cols * pool + entries % pool : entries;
  }
};

/// A sliding window of uncompressed rows, kept as a ring in the sequence's state slot.
struct RecentRows {
  CacheTensor ring;             // as it was before the batch
  Tensor fresh;                 // the batch's own, in the ring's type
  int width = ring.block_rows;  // the rows that a token sees; the ring's spare rows take drafts
};

/// Attention with one KV head, as in MLA with weight absorption: a cached row holds both the key and the
/// value. A token attends to its window, oldest first, and then to its entries.
struct LatentAttentionArgs {
  Tensor heads;  // [tokens, heads * key_cols]; each result replaces the start of its query
  int key_cols = 0;
  int value_cols = 0;
  float scale = 1;
  std::span<const SequenceSpan> sequences;
  std::optional<RecentRows> window;
  std::optional<CacheTensor> entries;  // holding the batch's own already
  std::optional<Selection> selection;
  std::optional<Tensor> sinks;  // [1, heads]: one more logit in each softmax, which has no value
  int value_offset = 0;         // where the value begins in its row; the key begins the row

  /// Whether consecutive tokens may attend together. A masked entry's NaN would reach the earlier ones,
  /// unless it can be kept out of the values, as Device::move_overflow_to_keys does.
  bool tokens_share_keys() const {
    return !window && !selection && entries && entries->tokens_per_entry == 1 &&
           (value_offset > 0 || value_cols < key_cols);
  }
};

/// The KV compressor's gated pooling: averages runs of tokens into entries, each channel under its own
/// softmax of the gates. If tokens have twice the columns of an entry, the runs overlap: the first half of a
/// token goes to the next entry, and the second half to this one.
struct GatedPoolArgs {
  /// An unfinished entry is an online softmax, kept in the state slot as three rows: peak, total and sum.
  static constexpr int kStateRows = 3;

  Tensor values, gates;
  Tensor gate_bias;  // a row for each token of a run
  std::span<const SequenceSpan> sequences;
  CacheTensor open;  // float32
  Tensor out;        // a row for each entry that the batch closes
};

/// Pools, and stores each entry that closes after an RMS norm and RoPE, as for NormRopeArgs.
struct CompressArgs {
  GatedPoolArgs pool;  // whose `out` is only scratch
  Tensor norm_weight;
  float epsilon = 0;
  std::span<const float> angles;  // a row for each entry that closes
  Tensor angle_rows;              // scratch of their shape
  CacheTensor entries;
};

/// The first half of a hyper-connection: sums n residual streams into a sublayer's input.
struct HcPreArgs {
  Tensor streams;  // [tokens, n * out.cols]
  /// A row for each coefficient: n for that sum (H_pre), and then, unless that is all, n for the sublayer's
  /// output (H_post) and n * n from stream to stream (H_res).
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

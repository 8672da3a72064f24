#pragma once

#include <cstddef>
#include <cstdint>

#include <cuda_runtime_api.h>

#include "tensor/tensor.hpp"

// What each kernel is told. This is all that the host's compiler sees of them. Every pointer is the GPU's.
namespace cleave::cuda {

struct Row {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
};

constexpr Row row_at(const Tensor& tensor, int row) {
  return {tensor.data + row * tensor.stride_bytes, tensor.dtype};
}

/// One with no data does nothing.
struct Move {
  Row from, to;
};

/// Copies rows from any type to any other.
struct MoveRows {
  int count = 0;
  int cols = 0;
  int padded_cols = 0;  // of a target, which ends in zeros
  bool mixes = false;   // as for WeightFormat::mixed; a source in int8 is mixed already
  const Move* moves = nullptr;
  Tensor from, to;  // if there is no list
};

struct RmsNorm {
  Tensor x, out;
  Tensor gain;  // with a second row, it is a layer norm and that is the bias
  float epsilon = 0;
};

struct Clamp {
  Tensor x;
  float limit = 0;
};

struct MoveOverflowToKeys {
  Tensor keys, values;
  DType dtype = DType::float32;
};

struct AddScaled {
  Tensor x, sum;
  float scale = 1;
};

struct Rotate {
  Tensor heads, angles;
  bool pairs_neighbours = false;
  float direction = 1;
};

struct Term {
  Row row;
  float weight = 0;
};

struct SumTerms {
  const Term* terms = nullptr;  // [out.rows, per_row]
  int per_row = 0;
  Tensor out;
};

/// A weight's inputs are padded with zeros to a multiple of this, and so are its operands.
constexpr int kInputUnit = 32;

/// A row for each output: its values, and then its scales. Those of mxfp4 are E8M0, and the others float32.
struct WeightRows {
  std::byte* data = nullptr;
  std::int64_t stride_bytes = 0;
  float* bias = nullptr;
  int outputs = 0;
  int padded_inputs = 0;
  DType dtype = DType::float32;
};

struct RoundToMxfp4 {
  Tensor values;  // padded
  WeightRows weight;
};

struct Embed {
  WeightRows table;
  bool is_mixed = false;
  const int* tokens = nullptr;
  float scale = 1;
  Tensor out;
};

/// One with no rows in `out` does nothing.
struct ProductTask {
  WeightRows weight;
  Tensor operands;
  const int* rows = nullptr;  // of the operands, one for each row of `out`; null is all in order
  Tensor out;
};

/// Few rows stream the weights past float32 operands. Many use tensor cores, on 16-bit operands.
enum class ProductKind : int { few_rows = 4, tiles = 128 };
constexpr int rows_at_once(ProductKind kind) { return static_cast<int>(kind); }

/// Products with weights of one type and shape.
struct Multiply {
  ProductKind kind = ProductKind::few_rows;
  DType weight_dtype = DType::float32;
  int outputs = 0;
  int most_rows = 0;  // of a task
  int task_count = 1;
  const ProductTask* tasks = nullptr;
  ProductTask only_task;  // if there is no list
};

/// Makes the operands of an expert's last product.
struct Activate {
  Tensor gate, up, out;
  float limit = 0;
  bool mixes = false;
};

/// Up to kTaskQueries heads, of consecutive tokens of one sequence, that read the same keys.
struct AttentionTask {
  int row = 0;  // of the first token
  int position = 0;
  int tokens = 0;
  int first_head = 0;
  int heads = 0;
  int key_col = 0;
  int first_page = 0;      // in PagedRows::pages
  int fresh_position = 0;  // the sequence's first in this batch
  int tail = 0;
};

constexpr int kTaskQueries = 16;
constexpr int kKeysAtOnce = 64;
constexpr int kMostKeyCols = 640;
constexpr int kMostValueCols = 512;

struct PagedRows {
  Tensor rows;
  int page_rows = 1;
  int tokens_per_entry = 1;
  const int* pages = nullptr;  // of one sequence after another
};

/// Every kind of attention. A token's keys are its latest tokens, if there is a ring, and then its entries.
struct Attend {
  Tensor queries, out;  // with key_cols for each head
  int key_cols = 0;
  int value_cols = 0;
  int value_offset = 0;  // from a key to its value, in the same row
  float scale = 1;
  DType cache_dtype = DType::float32;
  PagedRows entries;
  int entry_window = 0;        // a token sees only so many; 0 is all
  const int* picks = nullptr;  // [tokens, top_k], for those with more entries than that
  int top_k = 0;
  Tensor ring, fresh;
  int ring_rows = 0;
  const float* sinks = nullptr;

  const AttentionTask* tasks = nullptr;
  int task_count = 0;
  /// With several parts, a task's keys are shared among blocks. Each leaves a row in `partials` for each
  /// query: its mean, its peak and its total.
  int parts = 1;
  Tensor partials;
};

struct PickTask {
  int row = 0;
  int first_page = 0;
  int entries = 0;
};

/// As for an EntryPicker.
struct PickEntries {
  PagedRows keys;
  Tensor queries, weights;
  const PickTask* tasks = nullptr;
  Tensor scores;  // a row for each task
  int top_k = 0;
  int* picks = nullptr;
  Tensor attention_queries;
};

/// The tokens that a batch adds to one entry.
struct PoolTask {
  int row = 0;
  int position = 0;
  int tokens = 0;
  int entry = 0;
  bool resumes = false;
  std::byte* state = nullptr;
  std::byte* out = nullptr;  // null while the entry stays open
};

struct Pool {
  Tensor values, gates, gate_bias;
  int cols = 0;
  std::int64_t state_stride_bytes = 0;
  const PoolTask* tasks = nullptr;
  int task_count = 0;
};

constexpr int kMostStreams = 8;

/// As for StreamMixArgs, but `coefficients` begin as the products with the projection.
struct ReadStreams {
  Tensor streams, scale_and_bias, coefficients, out;
  float norm_epsilon = 0;
  float epsilon = 0;
  int sinkhorn_iterations = 0;
};

struct WriteStreams {
  Tensor update, coefficients, streams;
};

cudaError_t launch(const MoveRows& args, cudaStream_t stream);
cudaError_t launch(const RmsNorm& args, cudaStream_t stream);
cudaError_t launch(const Clamp& args, cudaStream_t stream);
cudaError_t launch(const MoveOverflowToKeys& args, cudaStream_t stream);
cudaError_t launch(const AddScaled& args, cudaStream_t stream);
cudaError_t launch(const Rotate& args, cudaStream_t stream);
cudaError_t launch(const SumTerms& args, cudaStream_t stream);
cudaError_t launch(const RoundToMxfp4& args, cudaStream_t stream);
cudaError_t launch(const Embed& args, cudaStream_t stream);
cudaError_t launch(const Multiply& args, cudaStream_t stream);
cudaError_t launch(const Activate& args, cudaStream_t stream);
cudaError_t launch(const Attend& args, cudaStream_t stream);
cudaError_t launch(const PickEntries& args, cudaStream_t stream);
cudaError_t launch(const Pool& args, cudaStream_t stream);
cudaError_t launch(const ReadStreams& args, cudaStream_t stream);
cudaError_t launch(const WriteStreams& args, cudaStream_t stream);

}  // namespace cleave::cuda

#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <variant>

#include <cuda_runtime_api.h>

#include "tensor/gated_args.hpp"
#include "tensor/routing.hpp"
#include "tensor/sampling.hpp"
#include "tensor/tensor.hpp"
#include "tensor/weight_encoding.hpp"

// The arguments of each kernel, which are all that the host's compiler sees of it. Every pointer is the
// GPU's. Launches are compared, so that a batch that repeats can be replayed as a CUDA graph.
namespace cleave::cuda {

struct Row {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
};

constexpr Row row_at(const Tensor& tensor, int row) {
  return {tensor.data + row * tensor.stride_bytes, tensor.dtype};
}

/// Brings a batch's lists from pinned memory. Both places and the size are multiples of 16 bytes.
struct FetchLists {
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  int bytes = 0;
  auto operator<=>(const FetchLists&) const = default;
};

/// A move whose source has no data does nothing.
struct Move {
  Row from, to;
};

/// Copies rows from any type to any other.
struct MoveRows {
  int count = 0;
  int cols = 0;
  int padded_cols = 0;         // of a target, which ends in zeros
  bool uses_hadamard = false;  // see WeightFormat::hadamard; a source in int8 is rotated already
  const Move* moves = nullptr;
  Tensor from, to;  // if there is no list
  auto operator<=>(const MoveRows&) const = default;
};

struct RmsNorm {
  Tensor x, out;
  Tensor norm_weight;  // with a second row, it is a layer norm and that is the bias
  float epsilon = 0;
  Tensor angles, rounded;  // as for NormRopeArgs, if they have data
  auto operator<=>(const RmsNorm&) const = default;
};

struct Clamp {
  Tensor x;
  float limit = 0;
  auto operator<=>(const Clamp&) const = default;
};

struct MoveOverflowToKeys {
  Tensor keys, values;
  DType dtype = DType::float32;
  auto operator<=>(const MoveOverflowToKeys&) const = default;
};

struct AddScaled {
  Tensor x, sum;
  float scale = 1;
  auto operator<=>(const AddScaled&) const = default;
};

struct Rope {
  Tensor heads, angles;
  int head_cols = 0;
  bool is_interleaved = false;
  float direction = 1;
  auto operator<=>(const Rope&) const = default;
};

struct SignedRootDots {
  Tensor a, b, out;
  auto operator<=>(const SignedRootDots&) const = default;
};

struct Term {
  Row row;
  float weight = 0;
};

struct SumTerms {
  const Term* terms = nullptr;  // [out.rows, per_row]
  int per_row = 0;
  Tensor out;
  auto operator<=>(const SumTerms&) const = default;
};

/// A weight's inputs are padded with zeros to a multiple of this, and so are its activations.
constexpr int kInputUnit = 128;

/// A row for each output: its values, and then its scales, in the encoding's ScaleType.
/// A word of mxfp4 has its even values in the low half and its odd ones in the high, to be decoded in pairs.
struct WeightRows {
  std::byte* data = nullptr;
  std::int64_t stride_bytes = 0;
  float* bias = nullptr;
  int outputs = 0;
  int padded_inputs = 0;
  WeightEncoding encoding = WeightEncoding::float32;
  auto operator<=>(const WeightRows&) const = default;
};

struct RoundToMxfp4 {
  Tensor values;  // padded
  WeightRows weight;
  auto operator<=>(const RoundToMxfp4&) const = default;
};

struct Embed {
  WeightRows table;
  bool is_hadamard = false;
  const int* tokens = nullptr;
  float scale = 1;
  Tensor out;
  auto operator<=>(const Embed&) const = default;
};

/// Widens a weight for cuBLAS: to float32, or to bfloat16, which is exact if its scales are powers of two.
struct Dequantize {
  WeightRows weight;
  Tensor out;
  auto operator<=>(const Dequantize&) const = default;
};

/// One matmul of a launch. A task with no rows in `out` does nothing.
struct MatmulTask {
  WeightRows weight;
  WeightRows up;  // if it has data, `weight` is the gate beside it, and `out` gets their SwiGLU
  Tensor activations;
  const int* rows = nullptr;  // of the activations, one for each row of `out`; null is all in order
  Tensor out;                 // of any floating type; columns past the weight's outputs become zero
  auto operator<=>(const MatmulTask&) const = default;
};

/// The most rows that a block multiplies. `exact` is float32 arithmetic, and the others use tensor cores.
enum class MatmulKind : int { exact = 4, few_rows = 8, some_rows = 32, many_rows = 64 };
constexpr int rows_at_once(MatmulKind kind) { return static_cast<int>(kind); }

/// How a block's warps are laid over a matmul.
struct MatmulShape {
  int warps = 8;
  int warp_weight_rows = 0;   // a gated output takes two
  int activation_values = 0;  // in each of two buffers of shared memory
  int max_splits = 8;         // split-K, among the warps

  static constexpr MatmulShape of(MatmulKind kind) {
    if (kind == MatmulKind::exact) return {8, 4, 0, 8};
    const int values = kind == MatmulKind::few_rows ? 8192 : 16384;
    return {8, kind == MatmulKind::many_rows ? 32 : 16, values, values / (rows_at_once(kind) * kInputUnit)};
  }
};

/// Matmuls of weights of any encodings and shapes. Activations are padded and aligned, in float32 if the kind
/// is exact and otherwise in the 16-bit type that suits the weight. With `few_rows`, any float32 rows will do
/// that fit both buffers.
struct GroupedMatmul {
  static constexpr int kOwnTasks = 8;

  MatmulKind kind = MatmulKind::exact;
  int splits = 1;
  int max_weight_rows = 0;  // of a task
  int max_rows = 0;
  float limit = 0;  // of SwiGLU
  int task_count = 0;
  const MatmulTask* tasks = nullptr;
  /// If there is no list. These let a block fetch weights while earlier kernels still run.
  std::array<MatmulTask, kOwnTasks> own_tasks{};
  auto operator<=>(const GroupedMatmul&) const = default;
};

constexpr int kMaxExperts = 1024;
constexpr int kMaxRoutesPerToken = 32;

struct Route {
  int expert = 0;
  float weight = 0;
};

/// As for ChoiceArgs.
struct ChooseExperts {
  RouterSpec spec;
  Tensor logits;
  const float* bias = nullptr;
  const float* experts_of_token = nullptr;
  const int* tokens = nullptr;
  Route* routes = nullptr;
  Route* routes_for_host = nullptr;
  auto operator<=>(const ChooseExperts&) const = default;
};

struct ExpertRows {
  WeightRows gate, up, down;
};

/// The rows and lists through which a batch of experts runs. Routes are in the order of their experts.
struct ExpertWork {
  Tensor inputs, intermediates, results;
  int* row_of_route = nullptr;  // among the inputs
  MatmulTask* ups = nullptr;
  MatmulTask* downs = nullptr;

  constexpr MatmulTask up_task(const ExpertRows& expert, int first, int routes) const {
    return {expert.gate, expert.up, inputs, row_of_route + first, intermediates.slice_rows(first, routes)};
  }
  constexpr MatmulTask down_task(const ExpertRows& expert, int first, int routes) const {
    return {
        expert.down, {}, intermediates.slice_rows(first, routes), nullptr, results.slice_rows(first, routes)};
  }
  auto operator<=>(const ExpertWork&) const = default;
};

/// Groups routes by expert, and writes the lists of `work` and the terms that combine its results.
struct GroupRoutes {
  const Route* routes = nullptr;
  int route_count = 0;
  int per_token = 0;
  const ExpertRows* experts = nullptr;  // routes to one without data are left to another batch
  int expert_count = 0;
  int task_rows = 0;
  int task_count = 0;  // those that are not needed do nothing
  ExpertWork work;
  Term* terms = nullptr;
  auto operator<=>(const GroupRoutes&) const = default;
};

/// Up to `queries_at_once` heads, of consecutive tokens of one sequence, that read the same keys.
struct AttentionTask {
  int row = 0;  // of the first token
  int position = 0;
  int tokens = 0;
  int first_head = 0;
  int heads = 0;
  int key_col = 0;
  int first_page = 0;      // in PagedRows::pages
  int fresh_position = 0;  // the sequence's first in this batch
  int state_slot = 0;
};

constexpr int kMaxKeyCols = 640;
constexpr int kMaxValueCols = 512;
constexpr int kMaxKvSplits = 64;

/// The queries of a block, which takes as many keys at a time. `exact` is float32 arithmetic. The others use
/// tensor cores: `narrow` for heads of up to kNarrowCols, and `wide` for keys and values within kMaxKeyCols.
enum class AttentionKind : int { exact = 16, wide = 32, narrow = 64 };
constexpr int queries_at_once(AttentionKind kind) { return static_cast<int>(kind); }
constexpr int kNarrowCols = 128;

struct PagedRows {
  Tensor rows;
  int page_rows = 1;
  int tokens_per_entry = 1;
  const int* pages = nullptr;  // of one sequence after another
  auto operator<=>(const PagedRows&) const = default;
};

/// Every kind of attention. A token's keys are its latest tokens, if there is a ring, and then its entries.
struct Attend {
  AttentionKind kind = AttentionKind::exact;
  Tensor queries, out;  // with key_cols for each head
  int key_cols = 0;
  int value_cols = 0;
  int value_offset = 0;  // from a key to its value, in the same row
  float scale = 1;
  DType cache_dtype = DType::float32;
  PagedRows entries;
  int entry_window = 0;  // a token sees only so many; 0 is all
  Selection selection;   // without data if every entry is seen
  Tensor ring, fresh;
  int ring_rows = 0;
  int ring_window = 0;
  const float* sinks = nullptr;

  const AttentionTask* tasks = nullptr;
  int task_count = 0;
  int max_queries = 0;  // of a task
  /// Split-KV: with several splits, a task's keys are shared among blocks. Each leaves a row in `partials`
  /// for each query: its mean, its peak and its total.
  int kv_splits = 1;
  Tensor partials;
  auto operator<=>(const Attend&) const = default;
};

struct TopKTask {
  int row = 0;
  int first_page = 0;
  int entries = 0;
};

// The most that the indexer's tensor-core kernel takes, and the entries that a block scores at a time.
constexpr int kMaxIndexHeads = 64;
constexpr int kMaxIndexCols = 128;
constexpr int kEntriesAtOnce = 128;

/// As for an IndexerTopK.
struct SelectTopK {
  PagedRows keys;
  Tensor queries, weights;
  const TopKTask* tasks = nullptr;
  Tensor scores;  // a row for each task
  int block_entries = 0;
  Tensor top_k, attention_queries;
  auto operator<=>(const SelectTopK&) const = default;
};

/// The tokens that a batch adds to one entry.
struct PoolTask {
  int row = 0;
  int position = 0;
  int tokens = 0;
  int entry = 0;
  bool resumes = false;
  std::byte* state = nullptr;
  Row out;  // without data while the entry stays open
};

constexpr int kPooledCols = 512;  // of a block

struct GatedPool {
  Tensor values, gates, gate_bias;
  int cols = 0;
  std::int64_t state_stride_bytes = 0;
  const PoolTask* tasks = nullptr;
  int task_count = 0;
  // With a norm weight, entries of up to kPooledCols are finished as for CompressArgs.
  const float* norm_weight = nullptr;
  float epsilon = 0;
  const float* angles = nullptr;  // a row for each task
  int angle_cols = 0;
  auto operator<=>(const GatedPool&) const = default;
};

/// Consecutive tokens of one sequence, and its block of a recurrent state.
struct StateSpan {
  int first_row = 0;
  int tokens = 0;
  int first_position = 0;
  int state_row = 0;
};

/// As for ShortConvolutionArgs.
struct ShortConvolution {
  Tensor ring, fresh, taps, out;
  int ring_rows = 0;
  int dilation = 1;
  const StateSpan* span_of_row = nullptr;
  auto operator<=>(const ShortConvolution&) const = default;
};

constexpr int kMaxDeltaKeyDim = 128;

/// As for DeltaRuleArgs. A head's state lies by rows.
struct DeltaRule {
  Tensor queries, keys, values, betas;
  ForgetGate forget;
  Tensor state, out;
  int key_dim = 0;
  int value_dim = 0;
  const StateSpan* spans = nullptr;
  int span_count = 0;
  auto operator<=>(const DeltaRule&) const = default;
};

constexpr int kMaxStreams = 8;       // of the residual
constexpr int kProjectedCols = 512;  // of a block of the hyper-connection's projection

/// As for HcPreArgs.
struct HcPre {
  Tensor streams, projection, scale_and_bias, coefficients, out;
  const float* norm_weight = nullptr;
  float norm_epsilon = 0;
  float epsilon = 0;
  int sinkhorn_iterations = 0;
  /// For each token, a row for each coefficient and one for the squares: a sum for each kProjectedCols.
  Tensor partials;
  auto operator<=>(const HcPre&) const = default;
};

struct HcPost {
  Tensor update, coefficients, streams;
  auto operator<=>(const HcPost&) const = default;
};

/// As for SampleArgs.
struct SampleTokens {
  Tensor logits;
  Tensor peaks;  // of each kSampleBlock logits
  const SampleParams* samples = nullptr;
  int* tokens = nullptr;
  auto operator<=>(const SampleTokens&) const = default;
};

using Launch = std::variant<FetchLists, MoveRows, RmsNorm, Clamp, MoveOverflowToKeys, AddScaled, Rope,
                            SumTerms, RoundToMxfp4, Embed, Dequantize, GroupedMatmul, ChooseExperts,
                            GroupRoutes, Attend, SelectTopK, GatedPool, HcPre, HcPost, SampleTokens, GateArgs,
                            SignedRootDots, ShortConvolution, DeltaRule>;

struct LaunchSite {
  cudaStream_t stream = nullptr;
  bool overlaps = false;  // the kernel may start before the one that it follows has ended
};

/// Such a kernel calls `await_earlier_kernels` itself, once it has asked for its weights.
template <typename Kernel>
concept StartsEarly = Kernel::kStartsEarly;

/// Readies every kernel on the calling thread's GPU, so that none is loaded in mid-step or within a capture.
cudaError_t load_kernels(bool& can_overlap);
/// A launch may be several kernels, or none. Each one sets `site.overlaps` to `can_overlap`.
cudaError_t start_kernels(const Launch& launch, LaunchSite& site, bool can_overlap);

}  // namespace cleave::cuda

#pragma once

#include <cstddef>
#include <cstdint>

#include "tensor/weight_encoding.hpp"

// The single-threaded kernels of one instruction set. Everything here is a plain pointer or number: a
// library function instantiated among AVX-512 code could be the copy that the linker keeps for everyone.
namespace cleave::cpu {

/// The inputs that share one scale when activations are quantised to int8. Rows are packed in whole blocks.
constexpr int kBlockInputs = 128;
/// The most rows in a MatmulTask. Their packed activations and two panels should fit in a core's own cache.
constexpr int kMaxMatmulRows = 96;

/// A weight as panels of `panel_outputs` outputs, each contiguous and in the order that it is read.
struct Panels {
  std::byte* data;
  float* scales;  // one for each output, padded to whole panels
  float* bias;    // the same
  int outputs;
  int inputs;
  /// Split-K: the inputs are summed in parts of so many whole blocks. The parts' scaled sums are then added
  /// in order, with the bias in the first, so it does not matter whether one task takes them all.
  int part_inputs;
};

struct MatmulTask {
  const std::byte* const* activations;  // packed, a pointer for each row
  int rows;
  const Panels* weight;
  int first_output;  // at the start of a panel
  int outputs;
  float* out;  // the first row's `first_output`
  std::int64_t out_stride;
  int first_input;  // of whole parts
  int end_input;
};

/// The matmul of one weight format, and the packing of its weights and activations.
struct MatmulKernels {
  std::int64_t (*panel_bytes)(int inputs);
  /// Packs one panel's outputs from rows of `weight.inputs` values. Null if nothing is rounded to the format.
  void (*pack)(const float* rows, int first_output, int outputs, const Panels& weight);
  /// The same from `Codes` of the format, with `row_bytes` to a row. Null if it is not quantised.
  void (*pack_codes)(const std::uint8_t* codes, const float* scales, std::int64_t row_bytes, int first_output,
                     int outputs, const Panels& weight);
  void (*unpack)(const Panels& weight, int output, float scale, float* row);

  int activation_block_bytes;
  /// Packs a row of activations, or some whole blocks of one.
  void (*pack_row)(const float* row, int count, std::byte* activation);
  /// The same for a row that is int8 already. Null if the format cannot take every such row.
  void (*pack_int8_row)(const std::int8_t* row, float scale, int count, std::byte* activation);
  void (*multiply)(const MatmulTask& task);
};

struct EncodingKernels {
  MatmulKernels of[kEncodingCount];  // by WeightEncoding
};

/// An online softmax's denominator: the sum of a query's weights is `total` * e^`peak`.
struct SoftmaxMass {
  float peak;
  float total;
};

/// The attention of some queries over one split of their keys, before it is divided by their totals.
struct SplitKvPartial {
  float* sums;  // a row of whole panels for each query
  std::int64_t stride;
  SoftmaxMass* masses;
};

/// Some tokens of one sequence, the query heads that share one KV head, and a split of the pages.
struct AttentionTask {
  const float* queries;
  std::int64_t query_stride;
  int tokens;
  int heads;
  int head_dim;
  int first_position;
  int window;
  float scale;
  const std::byte* cache;  // this KV head's part of page 0
  std::int64_t page_bytes;
  const int* pages;
  int first_page;
  int end_page;
  std::byte* scratch;
  bool has_packed_queries;  // in `scratch`, from the last split
  SplitKvPartial out;
};

/// Attention for one type of cache.
struct AttentionKernels {
  /// One KV head's part of a page.
  std::int64_t (*head_bytes)(int head_dim);
  void (*store)(const float* key, const float* value, int head_dim, int slot, std::byte* head);
  std::int64_t (*scratch_bytes)(int tokens, int heads, int head_dim);
  void (*attend)(const AttentionTask& task);
};

/// Between float32 and rows of one floating type.
struct ConversionKernels {
  void (*widen)(const std::byte* values, int count, float* out);
  void (*narrow)(const float* values, int count, std::byte* out);
  void (*add_scaled)(const std::byte* values, int count, float scale, float* sum);
  void (*weighted_sum)(const std::byte* const* rows, const float* weights, int terms, int count, float* out);
};

/// Queries that share their keys: some heads of some consecutive tokens, a panel's width at most.
struct SharedKeys {
  float* const* queries;
  int query_count;
  const std::byte* const* keys;
  int key_count;
  int cols;
  std::byte* scratch;
  bool has_packed_queries;  // in `scratch`, from the last split
};

struct LatentTask {
  SharedKeys rows;
  const int* visible;  // for each query, how many of the keys
  const float* sinks;  // for each query; minus infinity is none
  int value_offset;
  int value_cols;
  float scale;
  SplitKvPartial out;
};

/// For one type of cache.
struct SharedKeyKernels {
  std::int64_t (*scratch_bytes)(int cols);
  void (*attend)(const LatentTask& task);
  /// Adds to each key's score the sum of weight * relu(query . key).
  void (*score)(const SharedKeys& rows, const float* weights, float* scores);
};

/// The online softmax of an unfinished compressed KV entry, channel by channel.
struct RunningMean {
  float* peak;
  float* total;
  float* sum;
};

/// The kernels that DeepSeek's models add.
struct LatentKernels {
  static constexpr int kProjectedRows = 4;

  int vector_lanes;                               // fewer queries than this take as long
  SharedKeyKernels shared_keys[kFloatingDTypes];  // by DType
  void (*gated_pool)(const float* value, const float* gate, const float* gate_bias, int count,
                     RunningMean mean);
  /// For hyper-connections: the dots of kProjectedRows rows with each row of `matrix`, then with themselves.
  void (*project)(const float* const* rows, int count, const float* matrix, std::int64_t stride, int outputs,
                  float* out);
  /// GPT-J's RoPE on one head. A `direction` of -1 undoes it.
  void (*rope_interleaved)(float* head, const float* angles, int cols, float direction);
};

/// Consecutive tokens of the delta rule, for some columns of one head's state.
struct DeltaRuleTask {
  /// For each token, three rows of `key_dim`: its query, its key, and what each row of the state keeps.
  const float* steps;
  const float* betas;
  int tokens;
  int key_dim;
  float* state;   // the head's: tiles of whole columns, one after another, each by rows
  int first_col;  // at the start of a tile
  int end_col;
  const float* values;
  std::int64_t value_stride;
  float* out;
  std::int64_t out_stride;
};

/// As for GateArgs, on one row.
struct GateTask {
  const float* x;
  const float* gates;
  int count;
  bool has_one_gate;
  bool is_silu;
  float scale;
  bool accumulates;
  float* out;
};

/// The kernels that the hybrid models add.
struct GatedKernels {
  int state_tile_cols;
  void (*delta_rule)(const DeltaRuleTask& task);
  /// exp(lower_bound * sigmoid(rate * (logit + bias))).
  void (*bounded_forget_gate)(const float* logits, const float* rates, const float* biases, int count,
                              float lower_bound, float* out);
  /// SiLU of the sum, channel by channel, of each row times its weights.
  void (*convolve)(const float* const* rows, const float* const* weights, int taps, int count, float* out);
  void (*gate)(const GateTask& task);
  float (*dot)(const float* a, const float* b, int count);
};

struct KernelTable {
  int panel_outputs;
  EncodingKernels fast_matmul, exact_matmul;    // see WeightFormat::exact
  MatmulKernels hadamard_int8_matmul;           // the fast one for WeightFormat::hadamard
  AttentionKernels attention[kFloatingDTypes];  // by DType, as the conversions are
  ConversionKernels conversions[kFloatingDTypes];
  const LatentKernels* latent;
  const GatedKernels* gated;

  void (*rms_norm)(const float* x, const float* norm_weight, int count, float epsilon, float* out);
  void (*rope)(float* head, const float* angles, int head_dim);
  /// gate = silu(min(gate, limit)) * clamp(up, -limit, limit).
  void (*swiglu)(float* gate, const float* up, int count, float limit);
  /// NaN if any value is.
  float (*largest_magnitude)(const float* x, int count);
  /// One scale for the whole row, which it returns.
  float (*quantize)(const float* x, int count, std::int8_t* out);
  void (*dequantize)(const std::int8_t* x, float scale, int count, float* out);
  /// The Hadamard rotation of each block of inputs, which is its own inverse. `out` may be `x`.
  void (*hadamard)(const float* x, int count, float* out);
};

}  // namespace cleave::cpu

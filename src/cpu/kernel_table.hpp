#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.hpp"

// The single-threaded kernels of one instruction set. Everything here is a plain pointer or number: a
// library function instantiated among AVX-512 code could be the copy that the linker keeps for everyone.
namespace cleave::cpu {

/// The inputs that share one scale when a row is quantised to int8. Rows are prepared in whole blocks.
constexpr int kBlockInputs = 128;
/// The most rows in a MatmulTask. Their operands and two panels should fit in a core's own cache.
constexpr int kMaxMatmulRows = 96;

/// A weight as panels of `panel_outputs` outputs, each contiguous and in the order that it is read.
struct Panels {
  std::byte* data;
  float* scales;  // one for each output, padded to whole panels
  float* bias;    // the same
  int outputs;
  int inputs;
};

struct MatmulTask {
  const std::byte* const* operands;  // prepared rows
  int rows;
  const Panels* weight;
  int first_output;  // at the start of a panel
  int outputs;
  float* out;  // the first row's `first_output`
  std::int64_t out_stride;
};

/// Matrix products for one weight format.
struct MatmulKernels {
  std::int64_t (*panel_bytes)(int inputs);
  /// Packs one panel's outputs from rows of `weight.inputs` values. Null if nothing is rounded to the format.
  void (*pack)(const float* rows, int first_output, int outputs, const Panels& weight);
  /// The same from `Codes` of the format. Null if it is not quantised.
  void (*pack_codes)(const std::uint8_t* codes, const float* scales, int first_output, int outputs,
                     const Panels& weight);
  void (*unpack)(const Panels& weight, int output, float scale, float* row);

  int operand_block_bytes;
  /// Turns a row, or some whole blocks of one, into an operand.
  void (*prepare)(const float* row, int count, std::byte* operand);
  /// The same for a row that is int8 already. Null if not every such row can be an operand.
  void (*adopt)(const std::int8_t* row, float scale, int count, std::byte* operand);
  void (*multiply)(const MatmulTask& task);
};

/// Some tokens of one sequence, and the query heads that share one KV head.
struct AttentionTask {
  const float* queries;
  std::int64_t query_stride;
  float* out;
  std::int64_t out_stride;
  int tokens;
  int heads;
  int head_dim;
  int first_position;
  int window;
  float scale;
  const std::byte* cache;  // this KV head's part of page 0
  std::int64_t page_bytes;
  const int* pages;
  std::byte* scratch;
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

struct KernelTable {
  int panel_outputs;
  // Indexed by DType.
  MatmulKernels exact_products[6];
  MatmulKernels fast_products[6];
  MatmulKernels hadamard_int8_products;  // the fast ones for WeightFormat::hadamard
  AttentionKernels attention[3];
  ConversionKernels conversions[3];

  void (*rms_norm)(const float* x, const float* norm_weight, int count, float epsilon, float* out);
  void (*rope)(float* head, const float* angles, int head_dim);
  /// gate = silu(min(gate, limit)) * clamp(up, -limit, limit).
  void (*swiglu)(float* gate, const float* up, int count, float limit);
  /// NaN if any value is.
  float (*largest_magnitude)(const float* x, int count);
  /// One scale for the whole row, which it returns.
  float (*quantize)(const float* x, int count, std::int8_t* out);
  void (*dequantize)(const std::int8_t* x, float scale, int count, float* out);
  /// Rotates each block of inputs, for WeightFormat::hadamard. Twice gives the row back. `out` may be `x`.
  void (*mix)(const float* x, int count, float* out);
};

/// Better fast products for a table whose panels are as wide.
struct IntegerKernels {
  MatmulKernels int8;
  MatmulKernels mxfp4;
};

}  // namespace cleave::cpu

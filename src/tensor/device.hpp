#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/job_time.hpp"
#include "base/token.hpp"
#include "tensor/gated_args.hpp"
#include "tensor/latent_args.hpp"
#include "tensor/page.hpp"
#include "tensor/route_table.hpp"
#include "tensor/routing.hpp"
#include "tensor/tensor.hpp"
#include "tensor/weight.hpp"

namespace cleave::inline tensor {

/// A Device's memory, freed with its last copy.
using Buffer = std::shared_ptr<std::byte>;
using DeviceBytes = std::span<std::byte>;

// The rows that pass through attention together: enough to repay reading a layer's weights.
constexpr int kCpuBlockRows = 512;
constexpr int kGpuBlockRows = 2048;

struct SampleArgs;

struct Projection {
  const Weight* weight = nullptr;
  Tensor out;
};

/// In place: an RMS norm of each head, and then interleaved RoPE on its last columns.
struct NormRopeArgs {
  Tensor x;  // [tokens, heads * norm_weight.cols]; contiguous if there are several heads
  Tensor norm_weight;
  float epsilon = 0;
  Tensor angles;                  // a row of [cosines, sines] for each token
  std::optional<Tensor> rounded;  // gets a copy, in its own type
};

/// The routes of one sender to one expert.
struct ExpertGroup {
  const Expert* expert = nullptr;
  Tensor rows;  // of any type; int8 rows are Hadamard-rotated already if the expert's gate is
  std::span<const int> row_of_route;
  Tensor out;  // of any floating type, one row for each route
};

/// Where dispatch writes one holder's share.
struct DispatchTarget {
  Tensor rows;  // of any type
  std::span<int> row_of_route;
};

struct DispatchArgs {
  Tensor rows;
  const RouteTable& table;
  std::span<const DispatchTarget> targets;  // by holder
  bool hadamard = false;                    // rotate rows that become int8; see WeightFormat::hadamard
};

struct CombineArgs {
  const RouteTable& table;
  std::span<const Tensor> results;  // by holder, of one floating type
  std::span<const float> weights;   // [tokens, routes of a token]
  Tensor out;
};

struct KvShape {
  int heads = 0;
  int head_dim = 0;
  DType dtype = DType::float32;
};

/// One layer's cache, and where a batch's tokens belong in it.
struct PagedKv {
  std::byte* pages = nullptr;
  KvShape shape;
  std::span<const SequenceSpan> sequences;
};

struct AttentionArgs {
  Tensor queries;  // [tokens, heads * head_dim]
  PagedKv cache;
  float scale = 1;
  int window = 0;  // a token sees this many keys, its own included; 0 is all
  Tensor out;
};

/// RoPE's pairs of columns: i and i + dim / 2 (GPT-NeoX), or 2i and 2i + 1 (GPT-J). The last undoes GPT-J's.
enum class RopeStyle { neox, interleaved, interleaved_inverse };

/// The encodings of cuda/kernels/weight_formats.cuh. A cluster's plan must know them without a GPU.
constexpr bool has_cuda_kernels(WeightEncoding encoding) { return encoding <= WeightEncoding::mxfp4; }

/// Where a model's tensors go as it loads.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;

  virtual Buffer allocate(std::int64_t bytes) = 0;
  virtual void upload(std::span<const float> values, Tensor out) = 0;
  virtual bool has_kernels_for(WeightEncoding /*encoding*/) const { return true; }
  /// Whether one kernel reads an expert's gate and up projection, which must then have one format.
  virtual bool fuses_gate_and_up() const { return false; }
  /// `matrix` is [outputs, inputs]; `bias` may be empty.
  virtual std::unique_ptr<const Weight> pack(const StoredMatrix& matrix, std::span<const float> bias,
                                             WeightFormat format) = 0;
  /// Runs `load`, whose `pack` calls may return before their matrices are read, so that threads can share
  /// many small ones. The weights are ready, and any error is thrown, by the time that this returns.
  virtual void pack_together(const std::function<void()>& load) { load(); }
};

/// The operations that models are written in. Tensors are float32 unless an operation says otherwise. They
/// take effect in order, though maybe after they return; lists in the host's memory are read at once.
/// A CPU is batch-invariant: a row's result depends only on its own inputs, not on the batch or the threads.
/// An infinity or a NaN survives clamps and quantisers, so that an overflow shows in the logits.
class Device : public DeviceMemory {
 public:
  /// For a CPU, the instruction set, on which the bits of the output depend.
  virtual std::string name() const = 0;
  /// How many threads are worth using to move so many values.
  virtual int threads_for(std::int64_t values) const = 0;
  /// Calls `task(index)` for each index below `count` on the host's threads, and waits. A task must not use
  /// the Device.
  virtual void for_each(const char* job, int count, const std::function<void(int)>& task) = 0;
  /// The jobs since the last call, if the Device was made to project its speed onto more threads.
  virtual std::vector<JobTime> take_job_times() { return {}; }
  /// The most rows that attend together.
  virtual int block_rows() const { return kCpuBlockRows; }
  /// No work follows soon, so cores may be given up.
  virtual void release_cores() = 0;
  /// Waits for the operations so far, as `download` does too.
  virtual void finish() = 0;
  /// Warm-up: a Device that allocates or loads code on first use goes through `work`, whose results are
  /// undefined. Any other Device skips it.
  virtual void dry_run(const std::function<void()>& /*work*/) {}

  virtual void download(Tensor x, std::span<float> values) = 0;
  /// `x` is float32, which is rounded to `out`'s type, or has that type already.
  virtual void copy(Tensor x, Tensor out) = 0;
  /// The regions of the Device's memory, one after another and bit for bit.
  virtual void download_bytes(std::span<const DeviceBytes> regions, std::span<std::byte> bytes) = 0;
  virtual void upload_bytes(std::span<const std::byte> bytes, std::span<const DeviceBytes> regions) = 0;

  virtual void embed(const Weight& table, std::span<const TokenId> tokens, float scale, Tensor out) = 0;
  virtual void linear(Tensor x, const Weight& weight, Tensor out) = 0;
  /// Several matmuls of one input.
  virtual void linears(Tensor x, std::span<const Projection> projections) = 0;
  /// A batched matmul: cuts the columns of `x` and of `out` into equal groups, one for each weight. The
  /// weights have one shape, and each maps the start of its group of `x` to the start of its group of `out`.
  virtual void linear_by_group(Tensor x, std::span<const std::unique_ptr<const Weight>> weights,
                               Tensor out) = 0;
  /// Normalises each run of `norm_weight.cols` columns on its own. `out` may be `x`.
  virtual void rms_norm(Tensor x, Tensor norm_weight, float epsilon, Tensor out) = 0;
  virtual void clamp(Tensor x, float limit) = 0;
  /// In place. `weight_and_bias` has two rows.
  virtual void layer_norm(Tensor x, Tensor weight_and_bias, float epsilon) = 0;
  /// Applies RoPE in place to the first `angles.cols` columns of each head of `head_cols`. A row of `angles`
  /// is [cosines, sines], and serves an equal share of the rows of `heads`.
  virtual void partial_rope(Tensor heads, int head_cols, Tensor angles, RopeStyle rope_style) = 0;
  void rope(Tensor heads, Tensor angles, RopeStyle rope_style) {
    partial_rope(heads, angles.cols, angles, rope_style);
  }
  virtual void norm_rope(const NormRopeArgs& args);
  virtual void add_scaled(Tensor x, float scale, Tensor sum) = 0;
  virtual void gate(const GateArgs& args) = 0;
  /// One column: the dot d of each row of `a` with that of `b`, as sign(d) * sqrt(max(|d|, 1e-6)).
  virtual void signed_root_dots(Tensor a, Tensor b, Tensor out) = 0;
  /// Copies the listed rows, rounding them to `out`'s type.
  virtual void gather(Tensor x, std::span<const int> rows, Tensor out) = 0;

  /// The size of one layer's page.
  virtual std::int64_t page_bytes(KvShape shape) const = 0;
  /// Call it before storing rows as `dtype`. Attention masks a later token with a weight of zero, which would
  /// not cancel a NaN among its values. So a row with anything that `dtype` cannot hold gets values of zero
  /// and keys of NaN, and spoils exactly the queries that see it.
  virtual void move_overflow_to_keys(Tensor keys, Tensor values, DType dtype) = 0;
  virtual void store_kv(Tensor keys, Tensor values, const PagedKv& cache) = 0;
  /// Causal attention over the cache, which must hold the batch's own keys already.
  virtual void attention(const AttentionArgs& args) = 0;

  /// Appends `rows`: one for each latent or compressed KV entry that the batch completes.
  virtual void store_entries(Tensor rows, const CacheTensor& cache,
                             std::span<const SequenceSpan> sequences) = 0;
  /// Appends the batch's rows to each sequence's sliding window.
  virtual void store_recent(const RecentRows& recent, std::span<const SequenceSpan> sequences) = 0;
  virtual void gated_pool(const GatedPoolArgs& args) = 0;
  virtual void compress(const CompressArgs& args);
  virtual void select_top_k(const IndexerTopK& indexer) = 0;
  virtual void latent_attention(const LatentAttentionArgs& args) = 0;

  virtual void short_convolution(const ShortConvolutionArgs& args) = 0;
  virtual void delta_rule(const DeltaRuleArgs& args) = 0;

  virtual void hc_pre(const HcPreArgs& args) = 0;
  /// Recombines the residual streams and adds `update`, by `hc_pre`'s coefficients.
  virtual void hc_post(Tensor update, Tensor coefficients, Tensor streams) = 0;

  /// The best experts first, ties to the lower index, and the shared one last. The routes may be pending.
  virtual std::shared_ptr<const Routes> choose_experts(const ChoiceArgs& args) = 0;
  /// Waits for pending routes. `rows` will be dispatched next as `dtype`, so a small batch is fetched too.
  virtual void await_routes(Tensor /*rows*/, DType /*dtype*/, bool /*hadamard*/) { finish(); }
  /// Null if no routes are ever pending. `experts` must outlive it.
  virtual std::unique_ptr<ExpertTable> make_expert_table(std::span<const Expert> /*experts*/,
                                                         DType /*result_type*/) {
    return nullptr;
  }
  /// Writes each token's row once for each holder that it has a route to.
  virtual void dispatch(const DispatchArgs& args) = 0;
  /// A grouped matmul over experts. Consecutive groups of one expert run together, and read its weights once.
  virtual void experts(std::span<const ExpertGroup> groups) = 0;
  /// The first half of an expert, whose `down` is not used: the SwiGLU of `rows`, which are as an
  /// ExpertGroup's. On a CPU, `linear` of that with `down` gives the bits of `experts`.
  virtual void gate_and_up(Tensor rows, const Expert& expert, Tensor out) = 0;
  /// Each token's weighted sum: from zero, in route order, with each multiply and add rounded to float32.
  virtual void combine(const CombineArgs& args) = 0;

  /// Samples where the logits lie, and waits. False if the host is to sample from whole rows instead.
  virtual bool sample_tokens(const SampleArgs& /*args*/) { return false; }
};

}  // namespace cleave::inline tensor

#include <algorithm>

#include "cuda/attention.hpp"
#include "cuda/backend.hpp"
#include "cuda/cache_rows.hpp"
#include "cuda/experts.hpp"
#include "cuda/linear.hpp"
#include "cuda/pinned_channel.hpp"
#include "cuda/recurrences.hpp"
#include "cuda/route_rows.hpp"
#include "cuda/routing.hpp"

namespace cleave::cuda {
namespace {

class CudaDevice final : public Gpu {
 public:
  explicit CudaDevice(GpuOptions options)
      : shared_queue_(std::make_shared<Queue>(options.index, options.uses_graphs)), pool_(options.threads) {}

  ~CudaDevice() override { queue_.wait_or_warn(); }

  std::shared_ptr<transport::Channel> pin(std::shared_ptr<transport::Channel> channel) override {
    return pin_channel(shared_queue_, std::move(channel));
  }
  const std::shared_ptr<Queue>& queue() const override { return shared_queue_; }
  std::int64_t graph_replays() const override { return queue_.graph_replays(); }

  std::string name() const override { return fmt::format("cuda:{}", queue_.gpu()); }
  int threads_for(std::int64_t /*values*/) const override { return 1; }
  void for_each(const char* /*job*/, int count, const std::function<void(int)>& task) override {
    pool_.run(count, [&](int index, int /*thread*/) { task(index); });
  }
  int block_rows() const override { return kGpuBlockRows; }
  void release_cores() override { queue_.submit(); }
  void finish() override { queue_.finish(); }
  void dry_run(const std::function<void()>& work) override { queue_.dry_run(work); }

  Buffer allocate(std::int64_t bytes) override { return queue_.allocate(bytes); }

  void upload(std::span<const float> values, Tensor out) override {
    expect(std::ssize(values) == std::int64_t{out.rows} * out.cols, "a value for each element");
    queue_.finish_if_full();
    const std::span<std::byte> staged = queue_.stage(static_cast<std::int64_t>(values.size_bytes()));
    std::ranges::copy(std::as_bytes(values), staged.begin());
    queue_.move_rows(floats_like(out, staged), out);
  }

  void download(Tensor x, std::span<float> values) override {
    expect(std::ssize(values) == std::int64_t{x.rows} * x.cols, "room for each element");
    const std::span<std::byte> staged = queue_.stage(static_cast<std::int64_t>(values.size_bytes()));
    queue_.move_rows(x, floats_like(x, staged));
    fetch(staged, std::as_writable_bytes(values));
  }

  void copy(Tensor x, Tensor out) override { queue_.move_rows(x, out.slice_cols(0, x.cols)); }

  void download_bytes(std::span<const DeviceBytes> regions, std::span<std::byte> bytes) override {
    const std::span<std::byte> staged = queue_.stage(std::ssize(bytes));
    for (std::byte* next = staged.data(); const DeviceBytes region : regions) {
      check(cudaMemcpyAsync(next, region.data(), region.size(), cudaMemcpyDeviceToHost, queue_.stream()),
            "copy from the GPU");
      next += region.size();
    }
    fetch(staged, bytes);
  }

  void upload_bytes(std::span<const std::byte> bytes, std::span<const DeviceBytes> regions) override {
    queue_.finish_if_full();
    for (const DeviceBytes region : regions) {
      queue_.copy_in(bytes.first(region.size()), region.data());
      bytes = bytes.subspan(region.size());
    }
  }

  bool has_kernels_for(WeightEncoding encoding) const override { return has_cuda_kernels(encoding); }
  bool fuses_gate_and_up() const override { return true; }

  std::unique_ptr<const Weight> pack(const StoredMatrix& matrix, std::span<const float> bias,
                                     WeightFormat format) override {
    return uploader_.pack(matrix, bias, format);
  }

  void embed(const Weight& table, std::span<const TokenId> tokens, float scale, Tensor out) override {
    for (const TokenId token : tokens)
      expect(token >= 0 && token < table.outputs, "a token of the vocabulary");
    queue_.run(Embed{on_gpu(table).rows, on_gpu(table).form.is_hadamard, queue_.send(tokens), scale, out});
  }

  void linear(Tensor x, const Weight& weight, Tensor out) override {
    matmul_.linears(x, std::array{Projection{&weight, out}});
  }
  void linears(Tensor x, std::span<const Projection> projections) override {
    matmul_.linears(x, projections);
  }

  void linear_by_group(Tensor x, std::span<const std::unique_ptr<const Weight>> weights,
                       Tensor out) override {
    matmul_.linear_by_group(x, weights, out);
  }

  void rms_norm(Tensor x, Tensor norm_weight, float epsilon, Tensor out) override {
    queue_.run(RmsNorm{x, out, norm_weight.slice_rows(0, 1), epsilon});
  }
  void layer_norm(Tensor x, Tensor weight_and_bias, float epsilon) override {
    queue_.run(RmsNorm{x, x, weight_and_bias, epsilon});
  }
  void clamp(Tensor x, float limit) override { queue_.run(Clamp{x, limit}); }
  void add_scaled(Tensor x, float scale, Tensor sum) override { queue_.run(AddScaled{x, sum, scale}); }
  void gate(const GateArgs& args) override { queue_.run(args); }
  void signed_root_dots(Tensor a, Tensor b, Tensor out) override { queue_.run(SignedRootDots{a, b, out}); }

  void partial_rope(Tensor heads, int head_cols, Tensor angles, RopeStyle rope_style) override {
    queue_.run(Rope{heads, angles, head_cols, rope_style != RopeStyle::neox,
                    rope_style == RopeStyle::interleaved_inverse ? -1.0F : 1.0F});
  }

  void norm_rope(const NormRopeArgs& args) override {
    if (args.norm_weight.cols % 2 != 0) return Device::norm_rope(args);  // a pair would span two threads
    queue_.run(RmsNorm{args.x, args.x, args.norm_weight, args.epsilon, args.angles,
                       args.rounded.value_or(Tensor{})});
  }

  void gather(Tensor x, std::span<const int> rows, Tensor out) override {
    std::vector<Move> moves(out.rows);
    for (int row = 0; row < out.rows; ++row) moves[row] = {row_at(x, rows[row]), row_at(out, row)};
    queue_.move_rows(moves, x.cols);
  }

  std::int64_t page_bytes(KvShape shape) const override {
    return kPageTokens * rows_of({nullptr, shape}).rows.stride_bytes;
  }
  void move_overflow_to_keys(Tensor keys, Tensor values, DType dtype) override {
    queue_.run(MoveOverflowToKeys{keys, values, dtype});
  }

  void store_kv(Tensor keys, Tensor values, const PagedKv& cache) override {
    cuda::store_kv(queue_, keys, values, cache);
  }
  void attention(const AttentionArgs& args) override { attention_.attend(args); }

  void store_entries(Tensor rows, const CacheTensor& cached,
                     std::span<const SequenceSpan> sequences) override {
    cuda::store_entries(queue_, rows, cached, sequences);
  }

  void store_recent(const RecentRows& recent, std::span<const SequenceSpan> sequences) override {
    cuda::store_recent(queue_, recent, sequences);
  }

  void gated_pool(const GatedPoolArgs& args) override { cuda::gated_pool(queue_, args); }
  void compress(const CompressArgs& args) override {
    if (args.norm_weight.cols % 2 != 0 || args.norm_weight.cols > kPooledCols) return Device::compress(args);
    cuda::compress(queue_, args);
  }
  void select_top_k(const IndexerTopK& indexer) override { attention_.select_top_k(indexer); }
  void latent_attention(const LatentAttentionArgs& args) override { attention_.attend(args); }

  void short_convolution(const ShortConvolutionArgs& args) override { cuda::short_convolution(queue_, args); }
  void delta_rule(const DeltaRuleArgs& args) override { cuda::delta_rule(queue_, args); }

  void hc_pre(const HcPreArgs& args) override {
    if (const int streams = args.streams.cols / args.out.cols; streams > kMaxStreams)
      throw Error("this model's residual has {} streams, and CUDA takes up to {}; use --device cpu", streams,
                  kMaxStreams);
    partials_.reshape(*this, args.streams.rows * (args.projection.rows + 1),
                      ceil_div(args.streams.cols, kProjectedCols));
    queue_.run(HcPre{args.streams, args.projection, args.scale_and_bias, args.coefficients, args.out,
                     args.norm_weight ? reinterpret_cast<const float*>(args.norm_weight->data) : nullptr,
                     args.norm_epsilon, args.epsilon, args.sinkhorn_iterations, partials_});
  }

  void hc_post(Tensor update, Tensor coefficients, Tensor streams) override {
    queue_.run(HcPost{update, coefficients, streams});
  }

  std::shared_ptr<const Routes> choose_experts(const ChoiceArgs& args) override {
    return cuda::choose_experts(queue_, args);
  }
  void await_routes(Tensor rows, DType dtype, bool hadamard) override {
    dispatcher_.await_routes(rows, dtype, hadamard);
  }
  std::unique_ptr<ExpertTable> make_expert_table(std::span<const Expert> experts,
                                                 DType result_type) override {
    return cuda::make_expert_table(*this, queue_, expert_scratch_, experts, result_type);
  }
  void dispatch(const DispatchArgs& args) override { dispatcher_.dispatch(args); }
  void experts(std::span<const ExpertGroup> groups) override { experts_.run(groups); }
  void gate_and_up(Tensor rows, const Expert& expert, Tensor out) override {
    matmul_.gate_and_up(rows, expert, out);
  }
  void combine(const CombineArgs& args) override { cuda::combine(queue_, args); }

  bool sample_tokens(const SampleArgs& args) override {
    const std::span<std::byte> staged = queue_.stage(std::ssize(std::as_bytes(args.tokens)));
    queue_.run(SampleTokens{
        args.logits, partials_.reshape(*this, args.logits.rows, ceil_div(args.logits.cols, kSampleBlock)),
        queue_.send(args.samples), reinterpret_cast<int*>(gpu_address_of(staged.data()))});
    fetch(staged, std::as_writable_bytes(args.tokens));
    return true;
  }

 private:
  /// Waits for kernels to fill staged memory.
  void fetch(std::span<const std::byte> staged, std::span<std::byte> out) {
    queue_.wait();
    std::ranges::copy(staged, out.begin());
    queue_.finish();
  }

  static Tensor floats_like(Tensor model, std::span<std::byte> staged) {
    return Tensor::contiguous(gpu_address_of(staged.data()), DType::float32, model.rows, model.cols);
  }

  std::shared_ptr<Queue> shared_queue_;  // channels may outlive us
  Queue& queue_ = *shared_queue_;
  Blas blas_{queue_};
  ThreadPool pool_;
  WeightUploader uploader_{queue_, pool_};
  DenseMatmul matmul_{*this, queue_, blas_};
  AttentionRunner attention_{*this, queue_};
  Dispatcher dispatcher_{queue_};
  ExpertScratch expert_scratch_;
  ExpertRunner experts_{*this, queue_, expert_scratch_};
  Scratch partials_;  // between the kernels of one launch
};

}  // namespace

std::unique_ptr<Gpu> open_gpu(GpuOptions options) { return std::make_unique<CudaDevice>(options); }

}  // namespace cleave::cuda

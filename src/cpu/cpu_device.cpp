#include "cpu/cpu_device.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/error.hpp"
#include "cpu/matmul.hpp"
#include "cpu/ops.hpp"
#include "cpu/weight_packer.hpp"

namespace cleave::cpu {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(const InstructionSet& instruction_set, Threads threads)
      : workers_(*instruction_set.kernels, std::move(threads)), name_(instruction_set.name) {}

  std::string name() const override { return name_; }
  void release_cores() override { workers_.release_cores(); }
  void finish() override {}

  int threads_for(std::int64_t values) const override { return workers_.threads_for(values); }

  void for_each(const char* job, int count, const std::function<void(int)>& task) override {
    workers_.run({job, count}, [&](int index, Workspace&) { task(index); });
  }

  std::vector<JobTime> take_job_times() override { return workers_.take_job_times(); }

  // Any thread may read any part of the KV cache and of the activations.
  Buffer allocate(std::int64_t bytes) override { return workers_.allocate(bytes, workers_.nodes()); }

  void upload(std::span<const float> values, Tensor out) override {
    expect(std::ssize(values) == std::int64_t{out.rows} * out.cols, "a value for each element");
    for_each_row("copy", out, [&](int row) {
      workers_.conversions(out.dtype).narrow(&values[std::int64_t{row} * out.cols], out.cols, out.row(row));
    });
  }

  void download(Tensor x, std::span<float> values) override {
    expect(std::ssize(values) == std::int64_t{x.rows} * x.cols, "room for each element");
    for_each_row("copy", x, [&](int row) {
      workers_.conversions(x.dtype).widen(x.row(row), x.cols, &values[std::int64_t{row} * x.cols]);
    });
  }

  void copy(Tensor x, Tensor out) override {
    for_each_row("copy", x, [&](int row) { copy_row(x, row, out.row(row), out.dtype); });
  }

  void download_bytes(std::span<const DeviceBytes> regions, std::span<std::byte> bytes) override {
    for (auto next = bytes.begin(); const DeviceBytes region : regions)
      next = std::ranges::copy(region, next).out;
  }

  void upload_bytes(std::span<const std::byte> bytes, std::span<const DeviceBytes> regions) override {
    for (const DeviceBytes region : regions) {
      std::ranges::copy(bytes.first(region.size()), region.begin());
      bytes = bytes.subspan(region.size());
    }
  }

  std::unique_ptr<const Weight> pack(const StoredMatrix& matrix, std::span<const float> bias,
                                     WeightFormat format) override {
    return packer_.pack(matrix, bias, format);
  }

  void pack_together(const std::function<void()>& load) override { packer_.pack_together(load); }

  void embed(const Weight& table, std::span<const TokenId> tokens, float scale, Tensor out) override {
    for_each_row("embed", out, [&](int row) {
      expect(tokens[row] >= 0 && tokens[row] < table.outputs, "a token of the vocabulary");
      const PackedWeight::Slice& slice = packed(table).slice_of(tokens[row]);
      packed(table).kernels->unpack(slice.panels, tokens[row] - slice.first_output, scale, floats(out, row));
      if (packed(table).hadamard) kernels().hadamard(floats(out, row), out.cols, floats(out, row));
    });
  }

  void linear(Tensor x, const Weight& weight, Tensor out) override {
    matmul_.dense(std::array{Matmul::Dense{x, &packed(weight), out}});
  }

  void linears(Tensor x, std::span<const Projection> projections) override {
    std::vector<Matmul::Dense> matmuls;
    matmuls.reserve(projections.size());
    for (const auto& [weight, out] : projections) matmuls.push_back({x, &packed(*weight), out});
    matmul_.dense(matmuls);
  }

  void linear_by_group(Tensor x, std::span<const std::unique_ptr<const Weight>> weights,
                       Tensor out) override {
    const auto groups = static_cast<int>(weights.size());
    std::vector<Matmul::Dense> matmuls;
    matmuls.reserve(groups);
    for (int group = 0; const std::unique_ptr<const Weight>& weight : weights) {
      expect(weight->inputs <= x.cols / groups && weight->outputs <= out.cols / groups,
             "groups that fit the weights");
      matmuls.push_back({x.slice_cols(group * (x.cols / groups), weight->inputs), &packed(*weight),
                         out.slice_cols(group * (out.cols / groups), weight->outputs)});
      ++group;
    }
    matmul_.dense(matmuls);
  }

  void rms_norm(Tensor x, Tensor norm_weight, float epsilon, Tensor out) override {
    for_each_row("norm", x, [&](int row) {
      for (int col = 0; col < x.cols; col += norm_weight.cols) {
        kernels().rms_norm(floats(x, row) + col, floats(norm_weight, 0), norm_weight.cols, epsilon,
                           floats(out, row) + col);
      }
    });
  }

  void clamp(Tensor x, float limit) override {
    for_each_row("clamp", x, [&](int row) {
      for (float& value : std::span(floats(x, row), x.cols))
        value = std::isfinite(value) ? std::clamp(value, -limit, limit) : NAN;
    });
  }

  void layer_norm(Tensor x, Tensor weight_and_bias, float epsilon) override {
    for_each_row("norm", x, [&](int row) {
      const std::span values(floats(x, row), x.cols);
      const float mean = std::accumulate(values.begin(), values.end(), 0.0F) / static_cast<float>(x.cols);
      for (float& value : values) value -= mean;
      kernels().rms_norm(values.data(), floats(weight_and_bias, 0), x.cols, epsilon, values.data());
      workers_.conversions(DType::float32).add_scaled(weight_and_bias.row(1), x.cols, 1, values.data());
    });
  }

  void partial_rope(Tensor heads, int head_cols, Tensor angles, RopeStyle rope_style) override {
    for_each_row("RoPE", heads, [&](int row) {
      const float* row_angles = floats(angles, row / (heads.rows / angles.rows));
      for (float *head = floats(heads, row), *end = head + heads.cols; head < end; head += head_cols) {
        if (rope_style == RopeStyle::neox) {
          kernels().rope(head, row_angles, angles.cols);
        } else {
          kernels().latent->rope_interleaved(head, row_angles, angles.cols,
                                             rope_style == RopeStyle::interleaved ? 1 : -1);
        }
      }
    });
  }

  void norm_rope(const NormRopeArgs& args) override {
    const int cols = args.norm_weight.cols;
    const int heads = args.x.cols / cols;
    workers_.for_each_row("norm and RoPE", args.x.rows * heads, cols, [&](int index, Workspace&) {
      const int row = index / heads;
      const Tensor head = args.x.slice_cols(index % heads * cols, cols);
      kernels().rms_norm(floats(head, row), floats(args.norm_weight, 0), cols, args.epsilon,
                         floats(head, row));
      kernels().latent->rope_interleaved(floats(head, row) + cols - args.angles.cols,
                                         floats(args.angles, row), args.angles.cols, 1);
      if (args.rounded)
        copy_row(head, row, args.rounded->slice_cols(index % heads * cols, cols).row(row),
                 args.rounded->dtype);
    });
  }

  void add_scaled(Tensor x, float scale, Tensor sum) override {
    const auto add = workers_.conversions(x.dtype).add_scaled;
    for_each_row("add", x, [&](int row) { add(x.row(row), x.cols, scale, floats(sum, row)); });
  }

  void gate(const GateArgs& args) override {
    constexpr int kGatedCols = 1024;
    constexpr std::int64_t kCostOfGate = 8;  // beside a copy's
    const int parts = ceil_div(args.x.cols, kGatedCols);
    const std::int64_t cost = kCostOfGate * std::min(args.x.cols, kGatedCols);
    workers_.for_each_row("gate", args.x.rows * parts, cost, [&](int index, Workspace&) {
      const int row = index / parts;
      const int col = index % parts * kGatedCols;
      const bool has_one_gate = args.gates.cols == 1;
      kernels().gated->gate({floats(args.x, row) + col, floats(args.gates, row) + (has_one_gate ? 0 : col),
                             std::min(kGatedCols, args.x.cols - col), has_one_gate,
                             args.activation == GateActivation::silu, args.scale, args.accumulates,
                             floats(args.out, row) + col});
    });
  }

  void signed_root_dots(Tensor a, Tensor b, Tensor out) override {
    for_each_row("gate", a, [&](int row) {
      const float dot = kernels().gated->dot(floats(a, row), floats(b, row), a.cols);
      *floats(out, row) = dot == 0 ? 0 : std::copysign(std::sqrt(std::max(std::abs(dot), 1e-6F)), dot);
    });
  }

  void gather(Tensor x, std::span<const int> rows, Tensor out) override {
    for_each_row("copy", out, [&](int row) { copy_row(x, rows[row], out.row(row), out.dtype); });
  }

  std::int64_t page_bytes(KvShape shape) const override { return cpu::page_bytes(kernels(), shape); }

  void move_overflow_to_keys(Tensor keys, Tensor values, DType dtype) override {
    for_each_row("overflow check", values, [&](int row) {
      const auto fits = [&](Tensor x) {
        return std::isfinite(round_to(dtype, kernels().largest_magnitude(floats(x, row), x.cols)));
      };
      if (fits(keys) && fits(values)) return;
      std::fill_n(floats(keys, row), keys.cols, NAN);
      std::fill_n(floats(values, row), values.cols, 0.0F);
    });
  }

  void store_kv(Tensor keys, Tensor values, const PagedKv& cache) override {
    cpu::store_kv(workers_, keys, values, cache);
  }

  void attention(const AttentionArgs& args) override { cpu::attention(workers_, args); }

  void store_entries(Tensor rows, const CacheTensor& cache,
                     std::span<const SequenceSpan> sequences) override {
    for (int row = 0; const SequenceSpan& sequence : sequences) {
      const int end = cache.entries_before(sequence.end_position());
      for (int entry = cache.entries_before(sequence.first_position); entry < end; ++entry) {
        copy_row(rows, row++, cache.entry(sequence, entry).data, cache.rows.dtype);
      }
    }
  }

  void store_recent(const RecentRows& recent, std::span<const SequenceSpan> sequences) override {
    const auto count = static_cast<int>(sequences.size());
    workers_.for_each_row("copy", count, recent.fresh.cols, [&](int index, Workspace&) {
      const SequenceSpan& sequence = sequences[index];
      for (int token = std::max(sequence.tokens - recent.ring.block_rows, 0); token < sequence.tokens;
           ++token) {
        const Tensor place = recent.ring.recent(sequence, sequence.first_position + token);
        copy_row(recent.fresh, sequence.first_row + token, place.data, place.dtype);
      }
    });
  }

  void gated_pool(const GatedPoolArgs& args) override { cpu::gated_pool(workers_, args); }

  void select_top_k(const IndexerTopK& indexer) override { cpu::select_top_k(workers_, indexer); }
  void latent_attention(const LatentAttentionArgs& args) override { cpu::latent_attention(workers_, args); }

  void short_convolution(const ShortConvolutionArgs& args) override {
    cpu::short_convolution(workers_, args);
  }
  void delta_rule(const DeltaRuleArgs& args) override { cpu::delta_rule(workers_, args); }

  void hc_pre(const HcPreArgs& args) override { cpu::hc_pre(workers_, args); }

  void hc_post(Tensor update, Tensor coefficients, Tensor streams) override {
    cpu::hc_post(workers_, update, coefficients, streams);
  }

  std::shared_ptr<const Routes> choose_experts(const ChoiceArgs& args) override {
    return std::make_shared<Routes>(cpu::choose_experts(workers_, args));
  }
  void dispatch(const DispatchArgs& args) override { cpu::dispatch(workers_, args); }
  void experts(std::span<const ExpertGroup> groups) override { matmul_.experts(groups); }
  void gate_and_up(Tensor rows, const Expert& expert, Tensor out) override {
    matmul_.gate_and_up(rows, expert, out);
  }
  void combine(const CombineArgs& args) override { cpu::combine(workers_, args); }

 private:
  const KernelTable& kernels() const { return workers_.kernels(); }

  void copy_row(Tensor x, int row, std::byte* out, DType type) const {
    if (x.dtype == type) {
      std::memmove(out, x.row(row), row_bytes(type, x.cols));
    } else {
      workers_.conversions(type).narrow(floats(x, row), x.cols, out);
    }
  }

  template <typename Visit>
  void for_each_row(const char* job, Tensor x, const Visit& visit) {
    workers_.for_each_row(job, x.rows, x.cols, [&](int row, Workspace&) { visit(row); });
  }

  Workers workers_;
  WeightPacker packer_{workers_};
  Matmul matmul_{workers_};
  std::string name_;
};

}  // namespace

std::unique_ptr<Device> make_device(const InstructionSet& instruction_set, Threads threads) {
  return std::make_unique<CpuDevice>(instruction_set, std::move(threads));
}

}  // namespace cleave::cpu

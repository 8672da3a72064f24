// The one file for nvcc: which kernels each launch starts.
#include "cuda/kernels/attention.cuh"
#include "cuda/kernels/convert_rows.cuh"
#include "cuda/kernels/delta_rule.cuh"
#include "cuda/kernels/exact_matmul.cuh"
#include "cuda/kernels/gated_pool.cuh"
#include "cuda/kernels/gates.cuh"
#include "cuda/kernels/hyper_connection.cuh"
#include "cuda/kernels/indexer_top_k.cuh"
#include "cuda/kernels/routing.cuh"
#include "cuda/kernels/rows.cuh"
#include "cuda/kernels/sampling.cuh"
#include "cuda/kernels/tensor_core_matmul.cuh"

namespace cleave::cuda {
namespace {

struct Starter {
  LaunchSite& site;
  bool can_overlap;

  /// In order, until one fails.
  template <typename... Kernels, typename Args>
  cudaError_t run(const Args& args) const {
    cudaError_t status = cudaSuccess;
    const auto succeeds = [&](const auto& kernel) {
      if (kernel.blocks() == 0) return true;
      status = start(kernel, kernel.blocks(), site);
      site.overlaps = can_overlap;
      return status == cudaSuccess;
    };
    return (succeeds(Kernels{args}) && ...) ? cudaSuccess : status;
  }

  cudaError_t operator()(const FetchLists& args) const { return run<FetchListsKernel>(args); }
  cudaError_t operator()(const MoveRows& args) const { return run<MoveRowsKernel>(args); }
  cudaError_t operator()(const RmsNorm& args) const { return run<RmsNormKernel>(args); }
  cudaError_t operator()(const Clamp& args) const { return run<ClampKernel>(args); }
  cudaError_t operator()(const MoveOverflowToKeys& args) const { return run<MoveOverflowToKeysKernel>(args); }
  cudaError_t operator()(const AddScaled& args) const { return run<AddScaledKernel>(args); }
  cudaError_t operator()(const Rope& args) const { return run<RopeKernel>(args); }
  cudaError_t operator()(const SumTerms& args) const { return run<SumTermsKernel>(args); }
  cudaError_t operator()(const RoundToMxfp4& args) const { return run<RoundToMxfp4Kernel>(args); }
  cudaError_t operator()(const Embed& args) const { return run<EmbedKernel>(args); }
  cudaError_t operator()(const Dequantize& args) const { return run<DequantizeKernel>(args); }
  cudaError_t operator()(const ChooseExperts& args) const { return run<ChooseExpertsKernel>(args); }
  cudaError_t operator()(const GroupRoutes& args) const { return run<GroupRoutesKernel>(args); }
  cudaError_t operator()(const GatedPool& args) const { return run<GatedPoolKernel>(args); }
  cudaError_t operator()(const GateArgs& args) const { return run<GateKernel>(args); }
  cudaError_t operator()(const SignedRootDots& args) const { return run<SignedRootDotsKernel>(args); }
  cudaError_t operator()(const ShortConvolution& args) const { return run<ShortConvolutionKernel>(args); }
  cudaError_t operator()(const DeltaRule& args) const { return run<DeltaRuleKernel>(args); }
  cudaError_t operator()(const SampleTokens& args) const {
    return run<FindPeaksKernel, SampleTokensKernel>(args);
  }

  cudaError_t operator()(const GroupedMatmul& args) const {
    using enum MatmulKind;
    switch (args.kind) {
      case few_rows: return run<TensorCoreMatmulKernel<few_rows>>(args);
      case some_rows: return run<TensorCoreMatmulKernel<some_rows>>(args);
      case many_rows: return run<TensorCoreMatmulKernel<many_rows>>(args);
      default: return run<ExactMatmulKernel>(args);
    }
  }

  template <AttentionKind kind>
  cudaError_t attend(const Attend& args) const {
    if (args.cache_dtype == DType::float16)
      return run<AttendKernel<kind, DType::float16>, MergeKvSplitsKernel>(args);
    return run<AttendKernel<kind, DType::bfloat16>, MergeKvSplitsKernel>(args);
  }

  cudaError_t operator()(const Attend& args) const {
    if (args.kind == AttentionKind::exact) return run<ExactAttendKernel, MergeKvSplitsKernel>(args);
    return args.kind == AttentionKind::wide ? attend<AttentionKind::wide>(args)
                                            : attend<AttentionKind::narrow>(args);
  }

  cudaError_t operator()(const SelectTopK& args) const {
    const Tensor& keys = args.keys.rows;
    const bool are_aligned =
        (reinterpret_cast<std::uintptr_t>(keys.data) | keys.stride_bytes | row_bytes(keys.dtype, keys.cols)) %
            16 ==
        0;
    if (keys.dtype == DType::float32 || !are_aligned || keys.cols > kMaxIndexCols ||
        args.weights.cols > kMaxIndexHeads)
      return run<ExactScoreEntriesKernel, KeepHighestKernel>(args);
    if (keys.dtype == DType::float16) return run<ScoreEntriesKernel<DType::float16>, KeepHighestKernel>(args);
    return run<ScoreEntriesKernel<DType::bfloat16>, KeepHighestKernel>(args);
  }

  cudaError_t operator()(const HcPre& args) const {
    if (args.streams.cols <= 4 * args.out.cols) return run<HcProjectKernel, HcPreKernel<4>>(args);
    return run<HcProjectKernel, HcPreKernel<kMaxStreams>>(args);
  }

  cudaError_t operator()(const HcPost& args) const {
    if (args.streams.cols <= 4 * args.update.cols) return run<HcPostKernel<4>>(args);
    return run<HcPostKernel<kMaxStreams>>(args);
  }
};

}  // namespace

cudaError_t load_kernels(bool& can_overlap) { return prepare_kernels(can_overlap); }

cudaError_t start_kernels(const Launch& launch, LaunchSite& site, bool can_overlap) {
  return std::visit(Starter{site, can_overlap}, launch);
}

}  // namespace cleave::cuda

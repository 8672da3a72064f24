// The one file for nvcc: which kernels each launch starts.
#include "cuda/kernels/attention.cuh"
#include "cuda/kernels/encoding.cuh"
#include "cuda/kernels/picking.cuh"
#include "cuda/kernels/pooling.cuh"
#include "cuda/kernels/products.cuh"
#include "cuda/kernels/rows.cuh"
#include "cuda/kernels/stream_mixing.cuh"

namespace cleave::cuda {
namespace {

/// In order, until one fails.
template <typename... Kernels, typename Args>
cudaError_t run(const Args& args, cudaStream_t stream) {
  cudaError_t status = cudaSuccess;
  const auto succeeds = [&](const auto& kernel) {
    status = start(kernel, kernel.blocks(), stream);
    return status == cudaSuccess;
  };
  return (succeeds(Kernels{args}) && ...) ? cudaSuccess : status;
}

template <template <DType> typename Kernel, bool has_float32 = true, typename Args>
cudaError_t run_for(DType type, const Args& args, cudaStream_t stream) {
  switch (type) {
    case DType::bfloat16: return run<Kernel<DType::bfloat16>>(args, stream);
    case DType::float16: return run<Kernel<DType::float16>>(args, stream);
    case DType::int8: return run<Kernel<DType::int8>>(args, stream);
    case DType::float8: return run<Kernel<DType::float8>>(args, stream);
    case DType::mxfp4: return run<Kernel<DType::mxfp4>>(args, stream);
    case DType::float32:
      if constexpr (has_float32) return run<Kernel<DType::float32>>(args, stream);
  }
  return cudaErrorInvalidValue;
}

}  // namespace

cudaError_t launch(const MoveRows& args, cudaStream_t stream) { return run<MoveRowsKernel>(args, stream); }
cudaError_t launch(const RmsNorm& args, cudaStream_t stream) { return run<RmsNormKernel>(args, stream); }
cudaError_t launch(const Clamp& args, cudaStream_t stream) { return run<ClampKernel>(args, stream); }
cudaError_t launch(const AddScaled& args, cudaStream_t stream) { return run<AddScaledKernel>(args, stream); }
cudaError_t launch(const Rotate& args, cudaStream_t stream) { return run<RotateKernel>(args, stream); }
cudaError_t launch(const SumTerms& args, cudaStream_t stream) { return run<SumTermsKernel>(args, stream); }
cudaError_t launch(const Activate& args, cudaStream_t stream) { return run<ActivateKernel>(args, stream); }
cudaError_t launch(const Pool& args, cudaStream_t stream) { return run<PoolKernel>(args, stream); }

cudaError_t launch(const MoveOverflowToKeys& args, cudaStream_t stream) {
  return run<MoveOverflowToKeysKernel>(args, stream);
}

cudaError_t launch(const ReadStreams& args, cudaStream_t stream) {
  return run<ReadStreamsKernel>(args, stream);
}

cudaError_t launch(const WriteStreams& args, cudaStream_t stream) {
  return run<WriteStreamsKernel>(args, stream);
}

cudaError_t launch(const RoundToMxfp4& args, cudaStream_t stream) {
  return run<RoundToMxfp4Kernel>(args, stream);
}

cudaError_t launch(const Embed& args, cudaStream_t stream) {
  return run_for<EmbedKernel>(args.table.dtype, args, stream);
}

cudaError_t launch(const Multiply& args, cudaStream_t stream) {
  if (args.kind == ProductKind::few_rows) return run_for<FewRowsKernel>(args.weight_dtype, args, stream);
  return run_for<TiledProductKernel, /*has_float32=*/false>(args.weight_dtype, args, stream);
}

cudaError_t launch(const Attend& args, cudaStream_t stream) {
  if (args.cache_dtype == DType::bfloat16) return run<AttendKernel<true>, MergePartsKernel>(args, stream);
  return run<AttendKernel<false>, MergePartsKernel>(args, stream);
}

cudaError_t launch(const PickEntries& args, cudaStream_t stream) {
  if (args.keys.rows.dtype == DType::bfloat16)
    return run<ScoreEntriesKernel<true>, KeepHighestKernel>(args, stream);
  return run<ScoreEntriesKernel<false>, KeepHighestKernel>(args, stream);
}

}  // namespace cleave::cuda

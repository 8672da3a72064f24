// Compiled once for each instruction set, into the namespace CLEAVE_ISA and over CLEAVE_SIMD_HEADER.

#include "cpu/kernels/attention.hpp"
#include "cpu/kernels/block_matmul.hpp"
#include "cpu/kernels/hadamard.hpp"
#include "cpu/kernels/matmul.hpp"
#include "cpu/kernels/mxfp4_rounding.hpp"

namespace cleave::cpu::CLEAVE_ISA {

template <typename Format>
constexpr ConversionKernels kConversions = {widen_row<Format>, narrow_row<Format>, add_scaled_row<Format>,
                                            weighted_sum<Format>};

// NOLINTBEGIN(readability-identifier-naming): constexpr, elsewhere
extern const LatentKernels kLatentKernels;
extern const GatedKernels kGatedKernels;
// NOLINTEND(readability-identifier-naming)

extern constexpr KernelTable kKernels = {
    .panel_outputs = kPanelOutputs,
    .matmul =
        {{WeightEncoding::float32, kMatmul<FloatArithmetic<Float32>>, kMatmul<FloatArithmetic<Float32>>},
         {WeightEncoding::bfloat16, kMatmul<Bfloat16Arithmetic>, kMatmul<FloatArithmetic<Bfloat16>>},
         {WeightEncoding::float16, kMatmul<FloatArithmetic<Float16>>, kMatmul<FloatArithmetic<Float16>>},
         {WeightEncoding::int8, kMatmul<Int8Arithmetic>, kMatmul<FloatArithmetic<Int8>>},
         {WeightEncoding::float8, block_matmul<Float8Arithmetic>(), block_matmul<FloatBlocks<Float8>>()},
         {WeightEncoding::mxfp4, block_matmul<Mxfp4Arithmetic>(pack_as_mxfp4),
          block_matmul<FloatBlocks<Mxfp4>>(pack_as_mxfp4)}},
    .hadamard_int8_matmul = kMatmul<HadamardInt8Arithmetic>,
    .attention = {kAttention<FloatArithmetic<Float32>>, kAttention<Bfloat16Arithmetic>,
                  kAttention<FloatArithmetic<Float16>>},
    .conversions = {kConversions<Float32>, kConversions<Bfloat16>, kConversions<Float16>},
    .latent = &kLatentKernels,
    .gated = &kGatedKernels,
    .rms_norm = rms_norm,
    .rope = rope,
    .swiglu = swiglu,
    .largest_magnitude = largest_magnitude,
    .quantize = quantize_row,
    .dequantize = dequantize_row,
    .hadamard = hadamard_row<>,
};

}  // namespace cleave::cpu::CLEAVE_ISA

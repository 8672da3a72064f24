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

extern constexpr KernelTable kKernels = {
    .panel_outputs = kPanelOutputs,
    .exact_products = {kProducts<FloatArithmetic<Float32>>, kProducts<FloatArithmetic<Bfloat16>>,
                       kProducts<FloatArithmetic<Float16>>, kProducts<FloatArithmetic<Int8>>,
                       block_products<FloatBlocks<Float8>>(),
                       block_products<FloatBlocks<Mxfp4>>(pack_as_mxfp4)},
    .fast_products = {kProducts<FloatArithmetic<Float32>>, kProducts<Bfloat16Arithmetic>,
                      kProducts<FloatArithmetic<Float16>>, kProducts<Int8Arithmetic>,
                      block_products<Float8Arithmetic>(), block_products<Mxfp4Arithmetic>(pack_as_mxfp4)},
    .hadamard_int8_products = kProducts<HadamardInt8Arithmetic>,
    .attention = {kAttention<FloatArithmetic<Float32>>, kAttention<Bfloat16Arithmetic>,
                  kAttention<FloatArithmetic<Float16>>},
    .conversions = {kConversions<Float32>, kConversions<Bfloat16>, kConversions<Float16>},
    .rms_norm = rms_norm,
    .rope = rope,
    .swiglu = swiglu,
    .largest_magnitude = largest_magnitude,
    .quantize = quantize_row,
    .dequantize = dequantize_row,
    .mix = hadamard_row<>,
};

}  // namespace cleave::cpu::CLEAVE_ISA

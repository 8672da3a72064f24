// Compiled once for each instruction set, into the namespace CLEAVE_ISA and over CLEAVE_SIMD_HEADER.

#include "cpu/kernels/attention.hpp"
#include "cpu/kernels/encoding_rows.hpp"
#include "cpu/kernels/hadamard.hpp"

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
    .fast_matmul = kernels_by_encoding</*exact=*/false>(),
    .exact_matmul = kernels_by_encoding</*exact=*/true>(),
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

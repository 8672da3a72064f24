#pragma once

#include "cpu/kernels/block_matmul.hpp"
#include "cpu/kernels/mxfp4_rounding.hpp"

// Which kernels multiply each WeightEncoding.
namespace cleave::cpu::CLEAVE_ISA {

#ifdef CLEAVE_HAS_BFLOAT16_DOT
using FastFloat8Reader = Float8Reader<Bfloat16>;
#else
using FastFloat8Reader = Float8Reader<Float32>;
#endif

/// See WeightFormat::exact.
template <WeightEncoding encoding, bool exact>
constexpr MatmulKernels kernels_for() {
  using enum WeightEncoding;
  if constexpr (encoding == float32) {
    return kMatmul<FloatArithmetic<Float32>>;
  } else if constexpr (encoding == bfloat16) {
    return kMatmul<std::conditional_t<exact, FloatArithmetic<Bfloat16>, Bfloat16Arithmetic>>;
  } else if constexpr (encoding == float16) {
    return kMatmul<FloatArithmetic<Float16>>;
  } else if constexpr (encoding == int8) {
    return kMatmul<std::conditional_t<exact, FloatArithmetic<Int8>, Int8Arithmetic>>;
  } else if constexpr (encoding == float8) {
    using Exact = Float8Reader<Float32>;
    return block_matmul<std::conditional_t<exact, Exact, FastFloat8Reader>, Exact>(nullptr);
  } else {
    using Exact = DequantizingReader<IntegerFormat<encoding>>;
    using Fast = IntegerReader<IntegerFormat<encoding>>;
    return block_matmul<std::conditional_t<exact, Exact, Fast>, Exact>(encoding == mxfp4 ? pack_as_mxfp4
                                                                                         : nullptr);
  }
}

/// For every encoding, or only for those whose activations are int8.
template <bool exact, bool only_integers = false>
constexpr EncodingKernels kernels_by_encoding() {
  const auto row = []<WeightEncoding encoding>() {
    if constexpr (only_integers && info_of(encoding).activation_type != DType::int8) {
      return MatmulKernels{};
    } else {
      return kernels_for<encoding, exact>();
    }
  };
  return [&]<int... index>(std::integer_sequence<int, index...>) {
    return EncodingKernels { {row.template operator()<WeightEncoding{index}>()...} };
  }(std::make_integer_sequence<int, kEncodingCount>{});
}

}  // namespace cleave::cpu::CLEAVE_ISA

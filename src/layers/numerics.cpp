#include "layers/numerics.hpp"

#include <array>

#include "base/error.hpp"

namespace cleave::layers {

std::string_view name_of(Quantization quantization) {
  constexpr std::array<std::string_view, 3> kNames = {"none", "int8", "mxfp4"};
  return kNames.at(static_cast<std::size_t>(quantization));
}

WeightFormat Numerics::format_for(const StoredMatrix& stored, WeightUse use) const {
  if (use == WeightUse::exact) return {stored.dtype, /*exact=*/true};
  DType storage = stored.dtype;
  if (quantization != Quantization::none) {
    if (is_quantized(stored.dtype)) {
      throw Error("--quantization is {}, but the checkpoint is quantised already, to {}; leave the flag out",
                  name_of(quantization), name_of(stored.dtype));
    }
    storage = quantization == Quantization::mxfp4 && use == WeightUse::expert ? DType::mxfp4 : DType::int8;
  }
  // A rotation helps int8, whose scale covers a whole row, but costs mxfp4 more than it gains.
  const bool hadamard = quantization != Quantization::none && storage == DType::int8;
  // float8 is multiplied as bfloat16, which holds all its values.
  const DType operand = storage == DType::float8 ? DType::bfloat16 : storage;
  return {storage, dtype == DType::float32 || (!is_quantized(operand) && operand != dtype), hadamard};
}

}  // namespace cleave::layers

#include "layers/numerics.hpp"

#include <array>

#include "base/error.hpp"

namespace cleave {

std::string_view name_of(Quantization quantization) {
  constexpr std::array<std::string_view, 3> kNames = {"none", "int8", "mxfp4"};
  return kNames.at(static_cast<std::size_t>(quantization));
}

WeightFormat Numerics::format_for(const StoredMatrix& stored, WeightUse use) const {
  if (use == WeightUse::exact) return {stored.dtype, /*exact=*/true};
  const DType storage = quantization == Quantization::none ? stored.dtype : DType::int8;
  return {storage, dtype == DType::float32 || (storage != DType::int8 && storage != dtype), mixes()};
}

}  // namespace cleave

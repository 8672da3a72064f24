#include "layers/numerics.hpp"

#include <array>

#include "base/error.hpp"

namespace cleave::layers {

std::string_view name_of(Quantization quantization) {
  constexpr std::array<std::string_view, 3> kNames = {"none", "int8", "mxfp4"};
  return kNames.at(static_cast<std::size_t>(quantization));
}

WeightFormat Numerics::format_for(const StoredMatrix& stored, WeightUse use,
                                  const DeviceMemory& device) const {
  WeightEncoding encoding = stored.encoding;
  if (!device.has_kernels_for(encoding))
    encoding = encoding_of(use == WeightUse::router ? DType::float32 : dtype);
  if (use == WeightUse::router) return {.encoding = encoding, .exact = true, .part_inputs = 512};
  if (quantization != Quantization::none) {
    if (is_quantized(stored.encoding)) {
      throw Error("--quantization is {}, but the checkpoint is quantised already, to {}; leave the flag out",
                  name_of(quantization), name_of(stored.encoding));
    }
    const bool has_4_bits = quantization == Quantization::mxfp4 && use == WeightUse::expert;
    encoding = has_4_bits ? WeightEncoding::mxfp4 : WeightEncoding::int8;
  }
  // A Hadamard rotation helps int8, whose scale covers a whole row, but costs mxfp4 more than it gains.
  const bool hadamard = quantization != Quantization::none && encoding == WeightEncoding::int8;
  // Activations are rounded to no floating type but the one that --dtype names.
  const DType rounded = info_of(encoding).activation_type;
  return {.encoding = encoding,
          .exact = dtype == DType::float32 || (!is_quantized(rounded) && rounded != dtype),
          .hadamard = hadamard,
          .part_inputs = use == WeightUse::dense ? 2048 : 0};
}

}  // namespace cleave::layers

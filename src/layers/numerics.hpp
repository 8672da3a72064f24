#pragma once

#include <cstdint>
#include <string_view>

#include "tensor/device.hpp"

namespace cleave::layers {

/// How floating weights are quantised as they load. With mxfp4, all but the experts become int8.
enum class Quantization : std::uint8_t { none, int8, mxfp4 };

std::string_view name_of(Quantization quantization);

enum class WeightUse : std::uint8_t {
  dense,
  expert,  // or a slice of a dense MLP
  router,  // never quantised, and multiplied in float32
};

/// The options that decide the bits of the output.
struct Numerics {
  DType dtype = DType::bfloat16;  // of the KV cache and of rows on the wire
  Quantization quantization = Quantization::none;
  bool int8_wire = false;  // for rows on their way to the experts

  bool operator==(const Numerics&) const = default;
  /// An encoding that `device` has no kernels for is widened to `dtype`. Throws if `quantization` would
  /// quantise `stored` a second time.
  WeightFormat format_for(const StoredMatrix& stored, WeightUse use, const DeviceMemory& device) const;
  /// Whether every expert is `WeightFormat::hadamard`. If not, none is.
  bool uses_hadamard() const { return quantization == Quantization::int8; }
};

}  // namespace cleave::layers

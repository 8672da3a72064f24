#include "cpu/packed_weight.hpp"

#include "device/device_fixture.hpp"
#include "device/weight_formats.hpp"

namespace cleave {
namespace {

TEST_P(DeviceOps, QuantizedWeightsTakeTheMemoryThatWasPlanned) {
  for (const WeightFormat format : kQuantizedFormats) {
    const StoredMatrix stored = random_codes(format.encoding, 128, 1000);
    const auto weight = device().pack(stored, {}, format);
    const cpu::Panels& panels = cpu::packed(*weight).slices.front().panels;
    EXPECT_EQ(reinterpret_cast<std::byte*>(panels.bias + panels.outputs) - panels.data,
              packed_bytes(stored, format))
        << describe(format);
  }
}

}  // namespace
}  // namespace cleave

#include "random_data.hpp"

#include <cstring>

namespace cleave::gpu_bench {

Scratch random_rows(Device& device, int rows, int cols, DType type) {
  constexpr int kDistinctRows = 1021;  // making more would take longer than the benchmark
  Scratch all;
  all.reshape(device, rows, cols, type);
  int filled = std::min(rows, kDistinctRows);
  device.upload(random_matrix(WeightEncoding::float32, filled, cols).read_all(), all.slice_rows(0, filled));
  for (int count = 0; filled < rows; filled += count) {
    count = std::min(filled, rows - filled);
    device.copy(all.slice_rows(0, count), all.slice_rows(filled, count));
  }
  device.finish();
  return all;
}

StoredMatrix random_matrix(WeightEncoding type, int rows, int cols) {
  if (!is_quantized(type)) {
    return {rows, cols, type, [](std::int64_t first, std::span<float> out) {
              for (float& value : out) value = static_cast<float>(random_bits(0, first++) & 255) / 256 - 0.5F;
            }};
  }
  // The cleared bit keeps a float8 from being NaN.
  const std::uint64_t kept = type == WeightEncoding::float8 ? 0xBFBFBFBFBFBFBFBF : ~std::uint64_t{0};
  CodeSource source{1, scale_block(type)};
  source.read = [type, kept, scales = source.blocks_in(cols)](const Region& region) {
    Codes codes{std::vector<std::uint8_t>(region.rows * value_bytes(type, region.cols)),
                std::vector(region.rows * scales, 0x1p-6F)};
    for (std::size_t index = 0; index + sizeof kept <= codes.bytes.size(); index += sizeof kept) {
      const std::uint64_t word = random_bits(region.first_row, index) & kept;
      std::memcpy(&codes.bytes[index], &word, sizeof word);
    }
    return codes;
  };
  return StoredMatrix::quantized(rows, cols, type, source);
}

}  // namespace cleave::gpu_bench

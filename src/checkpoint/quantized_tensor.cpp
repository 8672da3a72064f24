#include "checkpoint/quantized_tensor.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include <fmt/format.h>

#include "checkpoint/qweight.hpp"
#include "checkpoint/scale_grid.hpp"

namespace cleave::checkpoint {
namespace {

constexpr ScaleBlock kPerTensor{0, 0};
constexpr ScaleBlock kPerChannel{1, 0};
constexpr int kInt4Zero = 8;  // what compressed-tensors adds to a signed value to make a nibble

Shape with_last_axes(Shape shape, std::int64_t rows, std::int64_t cols) {
  shape.end()[-2] = rows;
  shape.back() = cols;
  return shape;
}

/// Codes that are stored row after row, as `Codes` has them. An element of the tensor holds `packing`.
ReadCodes row_major_codes(const TensorEntry& codes, const Shape& shape, WeightEncoding encoding,
                          int packing) {
  codes.check_shape(with_last_axes(shape, shape.end()[-2], ceil_div(shape.back(), packing)));
  return [codes, encoding, stride = codes.bytes / rows_in(shape)](const Region& region) {
    const std::int64_t width = value_bytes(encoding, region.cols);
    std::vector<std::uint8_t> bytes(region.rows * width);
    const std::int64_t run = width == stride ? std::ssize(bytes) : width;
    std::int64_t offset = region.first_row * stride + value_bytes(encoding, region.first_col);
    for (std::int64_t done = 0; done < std::ssize(bytes); done += run, offset += stride)
      codes.read_bytes(offset, std::as_writable_bytes(std::span(bytes).subspan(done, run)));
    const auto holds = [&](int code) { return std::memchr(bytes.data(), code, bytes.size()) != nullptr; };
    if (encoding == WeightEncoding::float8 && (holds(0x7F) || holds(0xFF))) throw codes.error("holds NaN");
    return bytes;
  };
}

/// The scales of a layout that has no zero points. Some tools save those all the same, as zeros.
ScaleGrid symmetric_scales(const WeightParts& parts, const Shape& shape,
                           std::initializer_list<ScaleBlock> blocks,
                           std::initializer_list<std::string_view> types = {"F32", "BF16", "F16",
                                                                            "F8_E8M0"}) {
  TensorEntry scales = parts.require(parts.scales, "scales");
  if (scales.dtype_name == "U8") scales.dtype_name = "F8_E8M0";  // older files lack that type
  ScaleGrid grid = stored_grid(scales, shape, blocks);
  scales.check_type(types);
  if (parts.zero_points.entry == nullptr) return grid;

  const TensorEntry& zeros = *parts.zero_points.entry;
  zeros.check_shape(scales.shape);
  zeros.check_type({"F32", "BF16", "F16", "F8_E4M3", "I64", "I32", "I8"});
  grid.read = [zeros, read_zeros = stored_grid(zeros, shape, blocks).read, read = grid.read](
                  std::int64_t first_row, std::int64_t rows) {
    if (std::ranges::any_of(read_zeros(first_row, rows), [](float zero) { return zero != 0; }))
      throw zeros.error("is not zero, but Cleave reads zero points only for four-bit integers");
    return read(first_row, rows);
  };
  return grid;
}

StoredMatrix read_float8_weight(const WeightParts& parts, const Shape& shape, ScaleBlock block) {
  ReadCodes codes = row_major_codes(parts.codes, shape, WeightEncoding::float8, 1);
  return assemble(shape, WeightEncoding::float8, std::move(codes),
                  symmetric_scales(parts, shape, {block, kPerChannel, kPerTensor}));
}

StoredMatrix read_int8_weight(const WeightParts& parts, const Shape& shape) {
  ReadCodes codes = row_major_codes(parts.codes, shape, WeightEncoding::int8, 1);
  return assemble(shape, WeightEncoding::int8, std::move(codes),
                  symmetric_scales(parts, shape, {kPerChannel, kPerTensor}));
}

StoredMatrix read_mxfp4_weight(const WeightParts& parts, const Shape& shape) {
  ReadCodes codes = row_major_codes(parts.codes, shape, WeightEncoding::mxfp4, 2);
  const auto check = [entry = parts.require(parts.scales, "scales")](std::span<float> scales) {
    if (const auto bad = std::ranges::find_if_not(scales, is_e8m0); bad != scales.end())
      throw entry.error(fmt::format("holds {}, but the scales of MXFP4 are powers of two", *bad));
  };
  return assemble(shape, WeightEncoding::mxfp4, std::move(codes),
                  transformed(symmetric_scales(parts, shape, {{1, 32}}), check));
}

StoredMatrix read_nvfp4_weight(const WeightParts& parts, const Shape& shape) {
  ReadCodes codes = row_major_codes(parts.codes, shape, WeightEncoding::nvfp4, 2);
  const TensorEntry& entry = parts.require(parts.tensor_scale, "global scale, which NVFP4 has");
  entry.check_type({"F32", "BF16", "F16"});
  ScaleGrid global = stored_grid(entry, shape, std::array{kPerTensor});
  // ModelOpt's multiplies, and that of compressed-tensors divides.
  if (parts.spelling == Spelling::packed) {
    global = transformed(std::move(global), [entry](std::span<float> scales) {
      if (std::ranges::count(scales, 0.0F) > 0) throw entry.error("is zero, and cannot divide the scales");
      for (float& scale : scales) scale = 1 / scale;
      check_finite(scales, entry);
    });
  }
  return assemble(shape, WeightEncoding::nvfp4, std::move(codes), std::move(global),
                  symmetric_scales(parts, shape, {{1, 16}}, {"F8_E4M3"}));
}

/// compressed-tensors packs the zero points of eight rows into a word. Its first releases left them as int8.
ScaleGrid packed_zero_points(const TensorEntry& entry, const Shape& shape, ScaleBlock block) {
  entry.check_type({"I32", "I8"});
  if (entry.dtype_name == "I8") {
    return transformed(stored_grid(entry, shape, std::array{block}), [entry](std::span<float> zeros) {
      for (float& zero : zeros) {
        zero += kInt4Zero;
        if (zero < 0 || zero > 0xF) throw entry.error("holds a zero point beyond four bits");
      }
    });
  }
  const std::int64_t matrix_rows = shape.end()[-2];
  const std::int64_t width = count_blocks(shape.back(), block.cols);
  entry.check_shape(with_last_axes(shape, ceil_div(matrix_rows, 8), width));
  return {block, [=](std::int64_t first_row, std::int64_t rows) {
            const auto word_row = [&](std::int64_t row) {
              return row / matrix_rows * ceil_div(matrix_rows, 8) + row % matrix_rows / 8;
            };
            const std::int64_t top = word_row(first_row);
            std::vector<std::uint32_t> words((word_row(first_row + rows - 1) + 1 - top) * width);
            entry.read_bytes(top * width * 4, std::as_writable_bytes(std::span(words)));
            std::vector<float> zeros;
            for (std::int64_t row = first_row; row < first_row + rows; ++row) {
              for (const std::uint32_t word : std::span(words).subspan((word_row(row) - top) * width, width))
                zeros.push_back(static_cast<float>(word >> row % matrix_rows % 8 * 4 & 0xF));
            }
            return zeros;
          }};
}

/// Eight codes to a little-endian word, lowest first, are the same bytes as two to a byte.
StoredMatrix read_packed_int4_weight(const WeightParts& parts, const Shape& shape,
                                     const QuantizationConfig& config) {
  const TensorEntry& entry = parts.require(parts.scales, "scales");
  entry.check_type({"F32", "BF16", "F16"});
  const std::int64_t group =
      group_size_for(config, shape.back(), entry.shape.empty() ? 1 : entry.shape.back());
  const ScaleBlock block{1, group};
  const bool has_zero_points = parts.zero_points.entry != nullptr || !config.has_symmetric_int4;
  const WeightEncoding encoding = int4_encoding(group, has_zero_points, entry.dtype_name);

  std::optional<ScaleGrid> zero_points;
  if (has_zero_points) {
    zero_points = packed_zero_points(parts.require(parts.zero_points, "zero points"), shape, block);
  } else if (info_of(encoding).has_minimum()) {
    zero_points = {kPerChannel, [](std::int64_t /*first_row*/, std::int64_t rows) {
                     return std::vector<float>(rows, kInt4Zero);
                   }};
  }
  ReadCodes codes =
      in_group_order(row_major_codes(parts.codes, shape, encoding, 8), parts, shape.back(), group);
  return assemble(shape, encoding, std::move(codes), stored_grid(entry, shape, std::array{block}),
                  std::move(zero_points));
}

}  // namespace

StoredMatrix quantized_tensor(const WeightParts& parts, const Shape& shape,
                              const QuantizationConfig& config) {
  const TensorEntry& codes = parts.codes;
  if (shape.size() < 2) throw codes.error(fmt::format("has the type {}, but is no matrix", codes.dtype_name));
  if (parts.spelling == Spelling::qweight) return read_qweight(parts, shape, config);
  if (parts.spelling == Spelling::packed) codes.check_type({"I32", "U8"});
  if (codes.dtype_name == "I32") return read_packed_int4_weight(parts, shape, config);
  if (codes.dtype_name == "F8_E4M3") return read_float8_weight(parts, shape, config.float8_block);
  // I8 is int8 in one checkpoint and pairs of four-bit codes in another; only the width tells.
  const bool is_halved = !codes.shape.empty() && codes.shape.back() * 2 == shape.back();
  if (codes.dtype_name == "I8" && !is_halved) return read_int8_weight(parts, shape);
  return parts.has_float8_scales() ? read_nvfp4_weight(parts, shape) : read_mxfp4_weight(parts, shape);
}

}  // namespace cleave::checkpoint

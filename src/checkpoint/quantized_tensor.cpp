#include "checkpoint/quantized_tensor.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include <fmt/format.h>

#include "base/arithmetic.hpp"

namespace cleave::checkpoint {
namespace {

/// I8 is int8 in one checkpoint and pairs of 4-bit codes in another; only the width tells.
WeightEncoding encoding_of_codes(const TensorEntry& codes, const Shape& shape) {
  if (codes.dtype_name == "F8_E4M3") return WeightEncoding::float8;
  const bool is_halved = !codes.shape.empty() && codes.shape.back() * 2 == shape.back();
  return is_halved || codes.dtype_name == "U8" ? WeightEncoding::mxfp4 : WeightEncoding::int8;
}

const TensorEntry* find_any(const TensorEntries& tensors, std::span<const std::string> names) {
  const auto found = std::ranges::find_if(names, [&](const auto& name) { return tensors.contains(name); });
  return found == names.end() ? nullptr : &tensors.at(*found);
}

std::vector<std::string> spellings_of_scales(const std::string& codes) {
  std::vector<std::string> names = {codes + "_scale_inv", codes + "_scale"};
  if (codes.ends_with(".weight")) names.push_back(codes.substr(0, codes.rfind('.')) + ".scale");
  return names;
}

std::array<std::string, 2> spellings_of_offsets(const std::string& codes) {
  return {codes + "_zero_point", codes + "_offset"};
}

const TensorEntry& find_scales(const TensorEntries& tensors, const TensorEntry& codes) {
  const std::vector<std::string> names = spellings_of_scales(codes.name);
  const TensorEntry* scales = find_any(tensors, names);
  if (scales == nullptr) {
    throw codes.error(fmt::format("has the type {}, but its scales are missing: there is no {}",
                                  codes.dtype_name, fmt::join(names, " or ")));
  }
  return *scales;
}

/// Reads regions of one matrix, or of a stack of matrices whose blocks each start afresh.
struct Reader {
  WeightEncoding encoding;
  TensorEntry codes;
  TensorEntry scales;
  std::optional<TensorEntry> offsets;
  std::int64_t matrix_rows;
  CodeSource blocks;

  Codes operator()(const Region& region) const {
    if (region.rows == 0 || region.cols == 0) return {};
    return {read_bytes(region), read_scales(region)};
  }

  std::vector<std::uint8_t> read_bytes(const Region& region) const {
    const std::int64_t stride = codes.shape.back();
    const std::int64_t width = value_bytes(encoding, region.cols);
    std::vector<std::uint8_t> bytes(region.rows * width);
    const std::int64_t run = width == stride ? std::ssize(bytes) : width;
    std::int64_t offset = region.first_row * stride + value_bytes(encoding, region.first_col);
    for (std::int64_t done = 0; done < std::ssize(bytes); done += run, offset += stride) {
      codes.read_bytes(offset, std::as_writable_bytes(std::span(bytes).subspan(done, run)));
    }
    const auto holds = [&](int code) { return std::memchr(bytes.data(), code, bytes.size()) != nullptr; };
    if (encoding == WeightEncoding::float8 && (holds(0x7F) || holds(0xFF))) throw codes.error("holds NaN");
    return bytes;
  }

  std::int64_t scale_row(std::int64_t row) const {
    return row / matrix_rows * ceil_div(matrix_rows, blocks.block_rows) +
           row % matrix_rows / blocks.block_rows;
  }

  std::vector<float> read_scales(const Region& region) const {
    const std::int64_t stride = scales.shape.back();
    const std::int64_t first_row = scale_row(region.first_row);
    std::vector<float> stored((scale_row(region.first_row + region.rows - 1) + 1 - first_row) * stride);
    if (offsets) {
      offsets->read(first_row * stride, stored);
      if (std::ranges::count(stored, 0.0F) != std::ssize(stored)) {
        throw offsets->error("is not zero, but Cleave reads only symmetric weights");
      }
    }
    scales.read(first_row * stride, stored);
    for (const float scale : stored) check_scale(scale);

    const std::int64_t first = blocks.block_cols > 0 ? region.first_col / blocks.block_cols : 0;
    const std::int64_t width = blocks.blocks_in(region.cols);
    std::vector<float> result(region.rows * width);
    for (std::int64_t row = 0; row < region.rows; ++row) {
      std::copy_n(&stored[(scale_row(region.first_row + row) - first_row) * stride + first], width,
                  &result[row * width]);
    }
    return result;
  }

  void check_scale(float scale) const {
    if (!std::isfinite(scale))
      throw scales.error(std::isnan(scale) ? "holds NaN" : "holds an infinite scale");
    if (info_of(encoding).block.scale == ScaleType::e8m0 && !is_e8m0(scale)) {
      throw scales.error(fmt::format("holds {}, but the scales of MXFP4 are powers of two", scale));
    }
  }
};

CodeSource blocks_of(WeightEncoding encoding, const QuantizationConfig& config) {
  if (encoding == WeightEncoding::float8) return {config.block_rows, config.block_cols};
  return {1, scale_block(encoding)};
}

}  // namespace

bool holds_codes(const TensorEntry& entry) {
  return entry.dtype_name == "F8_E4M3" || entry.dtype_name == "I8" || entry.dtype_name == "U8";
}

std::vector<std::string> names_of_scales(const TensorEntries& tensors, const TensorEntry& entry) {
  std::vector<std::string> names;
  for (const TensorEntry* part : {find_any(tensors, spellings_of_scales(entry.name)),
                                  find_any(tensors, spellings_of_offsets(entry.name))}) {
    if (part != nullptr && holds_codes(entry)) names.push_back(part->name);
  }
  return names;
}

std::vector<std::string> possible_names_of_scales(const std::string& codes) {
  std::vector<std::string> names = spellings_of_scales(codes);
  for (const std::string& offsets : spellings_of_offsets(codes)) names.push_back(offsets);
  return names;
}

StoredMatrix quantized_tensor(const TensorEntries& tensors, const std::string& name, const Shape& shape,
                              const QuantizationConfig& config) {
  const TensorEntry& codes = tensors.at(name);
  if (shape.size() < 2) throw codes.error(fmt::format("has the type {}, but is no matrix", codes.dtype_name));
  const WeightEncoding encoding = encoding_of_codes(codes, shape);
  const std::int64_t rows = shape[shape.size() - 2];
  const std::int64_t cols = shape.back();
  const auto ending_in = [&](std::int64_t row_count, std::int64_t col_count) {
    Shape result(shape.begin(), shape.end() - 2);
    result.insert(result.end(), {row_count, col_count});
    return result;
  };
  codes.check_shape(ending_in(rows, value_bytes(encoding, cols)));

  Reader reader{encoding, codes, find_scales(tensors, codes), {}, rows, blocks_of(encoding, config)};
  const Shape scale_shape =
      ending_in(ceil_div(rows, reader.blocks.block_rows), reader.blocks.blocks_in(cols));
  reader.scales.check_shape(scale_shape);
  if (reader.scales.dtype_name == "U8") reader.scales.dtype_name = "F8_E8M0";  // older files lack that type
  reader.scales.check_type({"F32", "BF16", "F16", "F8_E8M0"});
  if (const TensorEntry* offsets = find_any(tensors, spellings_of_offsets(name))) {
    offsets->check_shape(scale_shape);
    offsets->check_type({"F32", "BF16", "F16", "I64", "I32", "I8"});
    reader.offsets = *offsets;
  }

  CodeSource source = reader.blocks;
  if (shape.size() > 2) source.block_rows = std::gcd(source.block_rows, rows);
  source.read = std::move(reader);
  return StoredMatrix::quantized(rows_in(shape), cols, encoding, std::move(source));
}

}  // namespace cleave::checkpoint

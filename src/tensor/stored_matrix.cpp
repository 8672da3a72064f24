#include "tensor/stored_matrix.hpp"

#include <algorithm>
#include <future>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace cleave::inline tensor {
namespace {

void dequantize(WeightEncoding encoding, std::int64_t cols, const CodeSource& source, std::int64_t first,
                std::span<float> out) {
  if (out.empty()) return;
  const std::int64_t first_row = first / cols;
  const Codes codes = source.read({first_row, ceil_div(first + std::ssize(out), cols) - first_row, 0, cols});
  const std::int64_t block_cols = source.block_cols > 0 ? source.block_cols : cols;
  const std::uint8_t* bytes = codes.bytes.data();
  const float* scales = codes.scales.data();
  const std::int64_t per_block = info_of(encoding).scales_per_block();
  std::int64_t col = first % cols;
  for (float& value : out) {
    value = decode(encoding, bytes, col, scales + col / block_cols * per_block);
    if (++col < cols) continue;
    col = 0;
    bytes += value_bytes(encoding, cols);
    scales += source.blocks_in(cols) * per_block;
  }
}

StoredMatrix crop_codes(const StoredMatrix& whole, const Region& crop) {
  const auto read = [source = whole.codes, crop](Region region) {
    region.first_row += crop.first_row;
    region.first_col += crop.first_col;
    return source.read(region);
  };
  return StoredMatrix::quantized(
      crop.rows, crop.cols, whole.encoding,
      {std::gcd(whole.codes.block_rows, crop.first_row), whole.codes.block_cols, read});
}

StoredMatrix stack_codes(const StoredMatrix& top, const StoredMatrix& bottom) {
  const auto read = [upper = top.codes, lower = bottom.codes, seam = top.rows](const Region& region) {
    const std::int64_t above = std::clamp<std::int64_t>(seam - region.first_row, 0, region.rows);
    if (above == region.rows) return upper.read(region);
    Codes codes =
        lower.read({region.first_row + above - seam, region.rows - above, region.first_col, region.cols});
    if (above == 0) return codes;
    const Codes start = upper.read({region.first_row, above, region.first_col, region.cols});
    codes.bytes.insert(codes.bytes.begin(), start.bytes.begin(), start.bytes.end());
    codes.scales.insert(codes.scales.begin(), start.scales.begin(), start.scales.end());
    return codes;
  };
  const std::int64_t block_rows = std::gcd(std::gcd(top.codes.block_rows, bottom.codes.block_rows), top.rows);
  return StoredMatrix::quantized(top.rows + bottom.rows, top.cols, top.encoding,
                                 {block_rows, top.codes.block_cols, read});
}

/// For float8 whose blocks are as tall as they are wide, or as the whole matrix.
StoredMatrix transpose_codes(const StoredMatrix& matrix) {
  constexpr std::int64_t kBlock = scale_block(WeightEncoding::float8);
  const auto whole =
      std::async(std::launch::deferred, matrix.codes.read, Region{0, matrix.rows, 0, matrix.cols}).share();
  const auto read = [whole, width = matrix.cols](const Region& region) {
    const Codes& source = whole.get();
    const std::int64_t end_col = region.first_col + region.cols;
    Codes codes;
    for (std::int64_t row = region.first_row; row < region.first_row + region.rows; ++row) {
      for (std::int64_t col = region.first_col; col < end_col; ++col) {
        codes.bytes.push_back(source.bytes[col * width + row]);
        if (col % kBlock == 0)
          codes.scales.push_back(source.scales[col * ceil_div(width, kBlock) + row / kBlock]);
      }
    }
    return codes;
  };
  return StoredMatrix::quantized(matrix.cols, matrix.rows, WeightEncoding::float8, {kBlock, kBlock, read});
}

WeightEncoding unquantized(WeightEncoding encoding) {
  return is_quantized(encoding) ? WeightEncoding::float32 : encoding;
}

}  // namespace

std::int64_t CodeSource::blocks_in(std::int64_t cols) const {
  return block_cols > 0 ? ceil_div(cols, block_cols) : 1;
}

StoredMatrix StoredMatrix::quantized(std::int64_t rows, std::int64_t cols, WeightEncoding encoding,
                                     CodeSource codes) {
  StoredMatrix matrix{rows, cols, WeightEncoding::float32,
                      std::bind_front(dequantize, encoding, cols, codes)};
  if (codes.block_cols == scale_block(encoding)) {
    matrix.encoding = encoding;
    matrix.codes = std::move(codes);
  }
  return matrix;
}

StoredMatrix StoredMatrix::slice_rows(std::int64_t first_row, std::int64_t count) const {
  expect(first_row >= 0 && count >= 0 && first_row + count <= rows, "rows inside the matrix");
  if (is_quantized(encoding)) return crop_codes(*this, {first_row, count, 0, cols});
  return {count, cols, encoding, [whole = *this, first_row](std::int64_t first, std::span<float> out) {
            whole.read(first_row * whole.cols + first, out);
          }};
}

StoredMatrix StoredMatrix::slice_cols(std::int64_t first_col, std::int64_t count) const {
  expect(first_col >= 0 && count >= 0 && first_col + count <= cols, "columns inside the matrix");
  if (count == cols) return *this;
  if (is_quantized(encoding) && (codes.block_cols == 0 || first_col % codes.block_cols == 0)) {
    return crop_codes(*this, {0, rows, first_col, count});
  }
  return {rows, count, unquantized(encoding),
          [whole = *this, first_col, count](std::int64_t first, std::span<float> out) {
            while (!out.empty()) {
              const std::int64_t run = std::min(count - first % count, std::ssize(out));
              whole.read(first / count * whole.cols + first_col + first % count, out.first(run));
              first += run;
              out = out.subspan(run);
            }
          }};
}

std::vector<float> StoredMatrix::read_all() const {
  std::vector<float> values(rows * cols);
  read(0, values);
  return values;
}

StoredMatrix stack(const StoredMatrix& top, const StoredMatrix& bottom) {
  expect(top.cols == bottom.cols, "matrices of one width");
  const WeightEncoding encoding = top.encoding == bottom.encoding ? top.encoding : WeightEncoding::float32;
  if (is_quantized(encoding)) return stack_codes(top, bottom);
  return {top.rows + bottom.rows, top.cols, encoding,
          [top, bottom](std::int64_t first, std::span<float> out) {
            const std::int64_t seam = top.rows * top.cols;
            const std::int64_t above = std::clamp<std::int64_t>(seam - first, 0, std::ssize(out));
            if (above > 0) top.read(first, out.first(above));
            if (above < std::ssize(out)) bottom.read(first + above - seam, out.subspan(above));
          }};
}

// As a balanced tree, since each level copies the readers below it.
StoredMatrix stack(std::span<const StoredMatrix> parts) {
  if (parts.size() == 1) return parts.front();
  return stack(stack(parts.first(parts.size() / 2)), stack(parts.subspan(parts.size() / 2)));
}

StoredMatrix transpose(const StoredMatrix& matrix) {
  const CodeSource& codes = matrix.codes;
  if (matrix.encoding == WeightEncoding::float8 &&
      (codes.block_rows % codes.block_cols == 0 || matrix.rows <= codes.block_rows)) {
    return transpose_codes(matrix);
  }
  const auto values = std::async(std::launch::deferred, &StoredMatrix::read_all, matrix).share();
  return {matrix.cols, matrix.rows, unquantized(matrix.encoding),
          [values, rows = matrix.rows, cols = matrix.cols](std::int64_t first, std::span<float> out) {
            const std::vector<float>& all = values.get();
            for (float& value : out) {
              value = all[first % rows * cols + first / rows];
              ++first;
            }
          }};
}

}  // namespace cleave::inline tensor

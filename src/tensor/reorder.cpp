#include "tensor/reorder.hpp"

#include <algorithm>
#include <memory>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace cleave::inline tensor {
namespace {

/// Shared, because every slice of a matrix copies its readers.
using SharedOrder = std::shared_ptr<const RunOrder>;

/// Calls `visit(first_in_source, first_in_range, count)` for each piece of a range that lies in one run.
template <typename Visit>
void for_each_run(const RunOrder& order, std::int64_t run, std::int64_t first, std::int64_t count,
                  const Visit& visit) {
  for (std::int64_t at = first, piece = 0; at < first + count; at += piece) {
    piece = std::min(run - at % run, first + count - at);
    visit(order[at / run] * run + at % run, at - first, piece);
  }
}

/// Elements `first` to `first + count` of each of `rows` whole rows, once their runs are in order.
template <typename T>
std::vector<T> pick_runs(const std::vector<T>& whole, std::int64_t rows, const RunOrder& order,
                         std::int64_t first, std::int64_t count) {
  const std::int64_t width = std::ssize(whole) / std::max<std::int64_t>(rows, 1);
  std::vector<T> picked(rows * count);
  for (std::int64_t row = 0; row < rows; ++row) {
    for_each_run(order, width / std::ssize(order), first, count,
                 [&](std::int64_t from, std::int64_t to, std::int64_t size) {
                   std::copy_n(&whole[row * width + from], size, &picked[row * count + to]);
                 });
  }
  return picked;
}

StoredMatrix reorder_code_rows(const StoredMatrix& matrix, const SharedOrder& order) {
  const auto read = [source = matrix.codes, order,
                     run = matrix.rows / std::ssize(*order)](const Region& region) {
    Codes codes;
    for_each_run(*order, run, region.first_row, region.rows,
                 [&](std::int64_t from, std::int64_t /*to*/, std::int64_t rows) {
                   const Codes piece = source.read({from, rows, region.first_col, region.cols});
                   codes.bytes.insert(codes.bytes.end(), piece.bytes.begin(), piece.bytes.end());
                   codes.scales.insert(codes.scales.end(), piece.scales.begin(), piece.scales.end());
                 });
    return codes;
  };
  return StoredMatrix::quantized(matrix.rows, matrix.cols, matrix.encoding,
                                 {1, matrix.codes.block_cols, read});
}

StoredMatrix reorder_code_cols(const StoredMatrix& matrix, const SharedOrder& order) {
  const auto read = [source = matrix.codes, order, cols = matrix.cols,
                     encoding = matrix.encoding](const Region& region) {
    const Codes whole = source.read({region.first_row, region.rows, 0, cols});
    const std::int64_t per_block = info_of(encoding).scales_per_block();
    return Codes{pick_runs(whole.bytes, region.rows, *order, value_bytes(encoding, region.first_col),
                           value_bytes(encoding, region.cols)),
                 pick_runs(whole.scales, region.rows, *order, source.blocks_in(region.first_col) * per_block,
                           source.blocks_in(region.cols) * per_block)};
  };
  return StoredMatrix::quantized(matrix.rows, matrix.cols, matrix.encoding,
                                 {matrix.codes.block_rows, matrix.codes.block_cols, read});
}

}  // namespace

StoredMatrix reorder_rows(const StoredMatrix& matrix, RunOrder order) {
  expect(!order.empty() && matrix.rows % std::ssize(order) == 0, "equal runs of rows");
  const auto shared = std::make_shared<const RunOrder>(std::move(order));
  if (is_quantized(matrix.encoding)) return reorder_code_rows(matrix, shared);
  const std::int64_t run = matrix.rows / std::ssize(*shared) * matrix.cols;
  return {matrix.rows, matrix.cols, matrix.encoding,
          [read = matrix.read, shared, run](std::int64_t first, std::span<float> out) {
            for_each_run(*shared, run, first, std::ssize(out),
                         [&](std::int64_t from, std::int64_t to, std::int64_t count) {
                           read(from, out.subspan(to, count));
                         });
          }};
}

StoredMatrix reorder_cols(const StoredMatrix& matrix, RunOrder order) {
  expect(!order.empty() && matrix.cols % std::ssize(order) == 0, "equal runs of columns");
  const auto shared = std::make_shared<const RunOrder>(std::move(order));
  const std::int64_t block = scale_block(matrix.encoding);
  if (block > 0 && matrix.cols / std::ssize(*shared) % block == 0) return reorder_code_cols(matrix, shared);
  return {matrix.rows, matrix.cols, is_quantized(matrix.encoding) ? WeightEncoding::float32 : matrix.encoding,
          [read = matrix.read, shared, cols = matrix.cols](std::int64_t first, std::span<float> out) {
            const std::int64_t rows = ceil_div(first + std::ssize(out), cols) - first / cols;
            std::vector<float> whole(rows * cols);
            read(first / cols * cols, whole);
            std::copy_n(pick_runs(whole, rows, *shared, 0, cols).begin() + first % cols, out.size(),
                        out.begin());
          }};
}

}  // namespace cleave::inline tensor

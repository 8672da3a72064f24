#include "tensor/stored_matrix.hpp"

#include <algorithm>
#include <future>

#include "base/error.hpp"

namespace cleave {

StoredMatrix StoredMatrix::slice_rows(std::int64_t first_row, std::int64_t count) const {
  expect(first_row >= 0 && count >= 0 && first_row + count <= rows, "rows inside the matrix");
  return {count, cols, dtype, [whole = *this, first_row](std::int64_t first, std::span<float> out) {
            whole.read(first_row * whole.cols + first, out);
          }};
}

StoredMatrix StoredMatrix::slice_cols(std::int64_t first_col, std::int64_t count) const {
  expect(first_col >= 0 && count >= 0 && first_col + count <= cols, "columns inside the matrix");
  if (count == cols) return *this;
  return {rows, count, dtype, [whole = *this, first_col, count](std::int64_t first, std::span<float> out) {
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

DType common_dtype(DType a, DType b) { return a == b ? a : DType::float32; }

StoredMatrix stack(const StoredMatrix& top, const StoredMatrix& bottom) {
  expect(top.cols == bottom.cols, "matrices of one width");
  return {top.rows + bottom.rows, top.cols, common_dtype(top.dtype, bottom.dtype),
          [top, bottom](std::int64_t first, std::span<float> out) {
            const std::int64_t seam = top.rows * top.cols;
            const std::int64_t above = std::clamp<std::int64_t>(seam - first, 0, std::ssize(out));
            if (above > 0) top.read(first, out.first(above));
            if (above < std::ssize(out)) bottom.read(first + above - seam, out.subspan(above));
          }};
}

StoredMatrix transpose(const StoredMatrix& matrix) {
  const auto values = std::async(std::launch::deferred, &StoredMatrix::read_all, matrix).share();
  return {matrix.cols, matrix.rows, matrix.dtype,
          [values, rows = matrix.rows, cols = matrix.cols](std::int64_t first, std::span<float> out) {
            const std::vector<float>& all = values.get();
            for (float& value : out) {
              value = all[first % rows * cols + first / rows];
              ++first;
            }
          }};
}

}  // namespace cleave

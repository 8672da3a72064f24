#include "checkpoint/scale_grid.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace cleave::checkpoint {
namespace {

/// The shapes in which tools save such a grid. The first has an extent for each axis of the weight.
std::vector<Shape> shapes_of_grid(const Shape& shape, ScaleBlock block) {
  const auto ending_in = [&](const Shape& last) {
    Shape result(shape.begin(), shape.end() - 2);
    result.insert(result.end(), last.begin(), last.end());
    return result;
  };
  const std::int64_t rows = count_blocks(shape.end()[-2], block.rows);
  const std::int64_t cols = count_blocks(shape.back(), block.cols);
  if (block.cols > 0) return {ending_in({rows, cols}), ending_in({rows, 1, cols, 1})};  // ModelOpt's FP8
  if (block.rows > 0) return {ending_in({rows, 1}), ending_in({rows})};
  return {ending_in({1, 1}), ending_in({1}), ending_in({}), {1}, {}};
}

struct StoredGrid {
  TensorEntry entry;
  std::int64_t matrix_rows;
  std::int64_t block_rows;
  std::int64_t width;

  std::int64_t grid_row(std::int64_t row) const {
    return row / matrix_rows * ceil_div(matrix_rows, block_rows) + row % matrix_rows / block_rows;
  }

  std::vector<float> operator()(std::int64_t first_row, std::int64_t rows) const {
    const std::int64_t top = grid_row(first_row);
    std::vector<float> stored((grid_row(first_row + rows - 1) + 1 - top) * width);
    entry.read(top * width, stored);
    check_finite(stored, entry);
    if (block_rows == 1) return stored;
    std::vector<float> numbers(rows * width);
    for (std::int64_t row = 0; row < rows; ++row)
      std::copy_n(&stored[(grid_row(first_row + row) - top) * width], width, &numbers[row * width]);
    return numbers;
  }
};

/// Interleaves the grids as `Codes` lists scales: each block's own, and then those of its groups.
struct Assembler {
  EncodingInfo info;
  std::int64_t cols;
  std::int64_t block_cols;
  ReadCodes codes;
  ScaleGrid of_blocks;
  std::optional<ScaleGrid> of_groups;

  Codes operator()(const Region& region) const {
    if (region.rows == 0 || region.cols == 0) return {};
    Codes result{codes(region)};
    result.scales.resize(region.rows * count_blocks(region.cols, block_cols) * info.scales_per_block());
    spread(of_blocks, region, 0, 1, result.scales);
    if (of_groups) spread(*of_groups, region, 1, info.groups(), result.scales);
    return result;
  }

  /// Fills `slots` of each block's scales, from `first_slot` on. They divide the block's columns evenly.
  void spread(const ScaleGrid& grid, const Region& region, int first_slot, int slots,
              std::span<float> out) const {
    const std::vector<float> numbers = grid.read(region.first_row, region.rows);
    const std::int64_t width = count_blocks(cols, grid.block.cols);
    const std::int64_t blocks = count_blocks(region.cols, block_cols);
    const std::int64_t per_block = info.scales_per_block();
    for (std::int64_t block = 0; block < blocks; ++block) {
      for (int slot = 0; slot < slots; ++slot) {
        const std::int64_t col = region.first_col + block * block_cols + slot * block_cols / slots;
        const std::int64_t index = width > 1 ? std::min(col / grid.block.cols, width - 1) : 0;
        for (std::int64_t row = 0; row < region.rows; ++row)
          out[(row * blocks + block) * per_block + first_slot + slot] = numbers[row * width + index];
      }
    }
  }
};

}  // namespace

void check_finite(std::span<const float> numbers, const TensorEntry& entry) {
  for (const float number : numbers) {
    if (!std::isfinite(number))
      throw entry.error(std::isnan(number) ? "holds NaN" : "holds an infinite scale");
  }
}

ScaleGrid stored_grid(const TensorEntry& entry, const Shape& shape, std::span<const ScaleBlock> blocks) {
  const auto found = std::ranges::find_if(blocks, [&](ScaleBlock block) {
    return std::ranges::count(shapes_of_grid(shape, block), entry.shape) > 0;
  });
  if (found == blocks.end()) entry.check_shape(shapes_of_grid(shape, blocks.front()).front());
  const bool is_single = entry.shape.empty() || entry.shape == Shape{1};  // even for a whole stack
  const std::int64_t matrix_rows = is_single ? rows_in(shape) : shape.end()[-2];
  const std::int64_t block_rows = found->rows > 0 ? found->rows : matrix_rows;
  return {{shape.size() > 2 ? std::gcd(block_rows, matrix_rows) : block_rows, found->cols},
          StoredGrid{entry, matrix_rows, block_rows, count_blocks(shape.back(), found->cols)}};
}

ScaleGrid transformed(ScaleGrid grid, std::function<void(std::span<float>)> change) {
  return {grid.block,
          [read = std::move(grid.read), change = std::move(change)](std::int64_t first, std::int64_t rows) {
            std::vector<float> numbers = read(first, rows);
            change(numbers);
            return numbers;
          }};
}

StoredMatrix assemble(const Shape& shape, WeightEncoding encoding, ReadCodes codes, ScaleGrid of_blocks,
                      std::optional<ScaleGrid> of_groups) {
  const EncodingInfo& info = info_of(encoding);
  expect(info.scales_per_block() == 1 + (of_groups ? info.groups() : 0), "a grid for each kind of scale");
  const bool is_coarser = info.block.values > 0 && of_blocks.block.cols % info.block.values == 0;
  CodeSource source{std::gcd(of_blocks.block.rows, of_groups ? of_groups->block.rows : 0),
                    is_coarser ? info.block.values : of_blocks.block.cols};
  source.read = Assembler{
      info, shape.back(), source.block_cols, std::move(codes), std::move(of_blocks), std::move(of_groups)};
  return StoredMatrix::quantized(rows_in(shape), shape.back(), encoding, std::move(source));
}

}  // namespace cleave::checkpoint

#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "checkpoint/quantization_config.hpp"
#include "checkpoint/safetensors_file.hpp"

// Every safetensors layout comes down to codes, and one or two grids of numbers that blocks of them share.
namespace cleave::checkpoint {

/// Scales or zero points.
struct ScaleGrid {
  ScaleBlock block;
  /// For each of these rows of the matrix, the numbers of all its blocks. Safe on any thread.
  std::function<std::vector<float>(std::int64_t first_row, std::int64_t rows)> read;
};

/// Gives the bytes of a region's `Codes`. Safe on any thread.
using ReadCodes = std::function<std::vector<std::uint8_t>(const Region&)>;

inline std::int64_t count_blocks(std::int64_t values, std::int64_t block) {
  return block > 0 ? ceil_div(values, block) : 1;
}

/// Throws if one of the `numbers`, which are from `entry`, is NaN or infinite.
void check_finite(std::span<const float> numbers, const TensorEntry& entry);

/// `entry` as the grid of a matrix of this `shape`, or of a stack whose matrices each start new blocks. Its
/// block is the first of `blocks` that the entry's shape fits. Throws if there is none.
ScaleGrid stored_grid(const TensorEntry& entry, const Shape& shape, std::span<const ScaleBlock> blocks);

/// The same grid, with `change` applied to whatever is read.
ScaleGrid transformed(ScaleGrid grid, std::function<void(std::span<float>)> change);

/// `of_blocks` gives the scales of the encoding's blocks, and `of_groups` their groups' scales or zero
/// points. A grid that is coarser than the encoding's is repeated. With a finer one, the result is float32.
StoredMatrix assemble(const Shape& shape, WeightEncoding encoding, ReadCodes codes, ScaleGrid of_blocks,
                      std::optional<ScaleGrid> of_groups = {});

}  // namespace cleave::checkpoint

#pragma once

#include <cstdint>
#include <vector>

#include "tensor/stored_matrix.hpp"

// Lazy permutations of a StoredMatrix. Its rows or columns are cut into as many equal runs as `order` has
// entries, and run `i` of the result is run `order[i]`.
namespace cleave::inline tensor {

using RunOrder = std::vector<std::int64_t>;

StoredMatrix reorder_rows(const StoredMatrix& matrix, RunOrder order);

/// A quantised matrix keeps its codes if a run is a whole number of its blocks, and else becomes float32.
StoredMatrix reorder_cols(const StoredMatrix& matrix, RunOrder order);

}  // namespace cleave::inline tensor

#pragma once

#include <memory>

#include "checkpoint/supply.hpp"
#include "gguf/file_set.hpp"

namespace cleave::checkpoint {

/// As `open_gguf`, but the tensors' bytes need not be there until they are read.
std::unique_ptr<Checkpoint> open_gguf_headers(gguf::FileSet files, const Config& config,
                                              std::shared_ptr<TensorSupply> supply = nullptr);

}  // namespace cleave::checkpoint

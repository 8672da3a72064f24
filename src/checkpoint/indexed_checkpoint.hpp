#pragma once

#include <filesystem>
#include <memory>

#include "checkpoint/checkpoint.hpp"

namespace cleave::checkpoint {

/// Stands in for shards that are yet to be downloaded: the tensors that their index names, with dummy values.
std::unique_ptr<Checkpoint> make_indexed_checkpoint(const std::filesystem::path& index, const Config& config);

}  // namespace cleave::checkpoint

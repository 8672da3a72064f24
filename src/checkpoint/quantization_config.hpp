#pragma once

#include <filesystem>
#include <optional>

#include "checkpoint/config.hpp"
#include "tensor/weight_encoding.hpp"

// What a checkpoint says of its own quantisation. It serves to refuse what Cleave cannot run; a tensor's
// encoding follows from its own type and shape.
namespace cleave::checkpoint {

struct QuantizationConfig {
  std::optional<WeightEncoding> dense;  // of the projections, if they are quantised
  std::optional<WeightEncoding> experts;
  // The values of a float8 matrix that share a scale.
  int block_rows = scale_block(WeightEncoding::float8);
  int block_cols = scale_block(WeightEncoding::float8);
};

/// Reads `quantization_config` and `expert_dtype`. Throws for a scheme that Cleave does not run.
QuantizationConfig read_quantization(const Config& config);

/// Throws if ModelSlim's or ModelOpt's own description in `folder` names a scheme that Cleave does not run.
void check_quantization_files(const std::filesystem::path& folder);

}  // namespace cleave::checkpoint

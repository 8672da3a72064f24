#pragma once

#include <filesystem>
#include <optional>

#include "base/dtype.hpp"
#include "checkpoint/config.hpp"

// What a checkpoint says of its own quantisation. It serves to refuse what Cleave cannot run; a tensor's
// decoder follows from its type and its scales.
namespace cleave::checkpoint {

struct QuantizationConfig {
  std::optional<DType> dense;  // of the projections, if they are quantised
  std::optional<DType> experts;
  // The values of a float8 matrix that share a scale.
  int block_rows = scale_block(DType::float8);
  int block_cols = scale_block(DType::float8);
};

/// Reads `quantization_config` and `expert_dtype`. Throws for a scheme that Cleave does not run.
QuantizationConfig read_quantization(const Config& config);

/// Throws if `folder` has ModelSlim's or ModelOpt's own description, and that names a scheme that Cleave does
/// not run.
void check_quantization_files(const std::filesystem::path& folder);

}  // namespace cleave::checkpoint

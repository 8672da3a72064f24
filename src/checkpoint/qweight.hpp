#pragma once

#include "checkpoint/scale_grid.hpp"
#include "checkpoint/weight_parts.hpp"

// AWQ's and GPTQ's layouts, and the groups of inputs that compressed-tensors has in common with them.
namespace cleave::checkpoint {

StoredMatrix read_qweight(const WeightParts& parts, const Shape& shape, const QuantizationConfig& config);

/// The config's group size that cuts `inputs` into so many `groups`. If none does, it is one for the error
/// about the scales' shape to name.
std::int64_t group_size_for(const QuantizationConfig& config, std::int64_t inputs, std::int64_t groups);

/// The same codes. Their first read throws if the weight's `g_idx` puts any input in another group.
ReadCodes in_group_order(ReadCodes codes, const WeightParts& parts, std::int64_t inputs, std::int64_t group);

}  // namespace cleave::checkpoint

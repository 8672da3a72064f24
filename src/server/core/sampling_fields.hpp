#pragma once

#include <cstdint>

#include "engine/generation.hpp"
#include "server/core/fields.hpp"

namespace cleave::core {

constexpr float kMaxTemperature = 1000;

/// Overrides `options` with the settings of a generation_config.json, or of a request that uses its names.
SamplingOptions read_sampling_options(Fields& fields, SamplingOptions options);

/// Zero for a temperature so low that dividing by it could overflow.
float effective_temperature(float temperature);

std::uint64_t random_seed();

}  // namespace cleave::core

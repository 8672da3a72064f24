#pragma once

#include <cstdint>

#include "engine/generation.hpp"
#include "server/fields.hpp"

namespace cleave::server {

constexpr float kMaxTemperature = 1000;

/// Overrides `options` with the settings that requests and generation_config.json have in common.
SamplingOptions read_sampling_options(Fields& fields, SamplingOptions options);

/// Zero for a temperature so low that dividing by it could overflow.
float settle_temperature(float temperature);

std::uint64_t random_seed();

}  // namespace cleave::server

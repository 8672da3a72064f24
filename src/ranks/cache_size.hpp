#pragma once

#include "models/model.hpp"
#include "protocol/messages.hpp"

namespace cleave::ranks {

/// Sizes the KV cache to what the budget buys or the batch limits can use, and finds the longest sequence
/// that fits.
protocol::CacheSize size_cache(const Device& device, const models::ModelShape& shape,
                               const protocol::Settings& settings);

}  // namespace cleave::ranks

#pragma once

#include "models/model.hpp"
#include "protocol/messages.hpp"

namespace cleave::ranks {

/// As much cache as the budget buys or the batch limits can use, and the longest sequence that it holds.
protocol::CacheSize size_cache(const Device& device, const models::ModelShape& shape,
                               const protocol::Settings& settings);

}  // namespace cleave::ranks

#pragma once

#include "models/model.hpp"
#include "ranks/protocol.hpp"

namespace cleave {

/// As much cache as the budget buys or the batch limits can use, and the longest sequence that it holds.
protocol::CacheSize size_cache(const Device& device, const ModelShape& shape, const Settings& settings);

}  // namespace cleave

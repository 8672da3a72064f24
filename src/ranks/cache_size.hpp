#pragma once

#include <cstdint>

#include "models/model.hpp"
#include "protocol/messages.hpp"

namespace cleave::ranks {

/// Sizes the KV cache to what the budget buys or the batch limits can use, and finds the longest sequence
/// that fits. Throws if that is less than --max-model-len, or than a page.
protocol::CacheSize size_cache(const models::ModelShape& shape, std::int64_t page_bytes,
                               const protocol::Settings& settings);

}  // namespace cleave::ranks

#pragma once

#include <cstdint>

#include "base/byte_size.hpp"
#include "models/model.hpp"
#include "protocol/messages.hpp"

namespace cleave::ranks {

/// Sizes the KV cache to what the budget buys or the batch limits can use, and finds the longest sequence
/// that fits. Throws if that is less than --max-model-len, or than a page.
protocol::CacheSize size_cache(const models::ModelShape& shape, std::int64_t page_bytes,
                               const protocol::Settings& settings);

/// The disk cache begins to read or to write another entry only while less than this is under way.
constexpr std::int64_t kDiskWindowBytes = 16 * kMiB;

/// The most that a leader's buffers for the disk cache take.
std::int64_t disk_buffer_bytes(const models::ModelShape& shape, const protocol::Settings& settings);

}  // namespace cleave::ranks

#include "ranks/cache_size.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"

namespace cleave::ranks {
namespace {

constexpr std::int64_t kMaxCacheRows = 1 << 30;  // rows are counted in int

/// A recurrent state slot for each sequence and snapshot, within half of what the longest sequence leaves of
/// the budget.
int count_state_slots(std::int64_t state_bytes, std::int64_t spare_bytes,
                      const protocol::Settings& settings) {
  if (state_bytes == 0) return 0;
  const std::int64_t usable =
      settings.batch.sequences + (settings.prefix_caching ? cache::CacheCapacity::kMaxSnapshots : 0);
  const std::int64_t countable = std::max<std::int64_t>(kMaxCacheRows / state_bytes, 4096);
  return static_cast<int>(
      std::clamp<std::int64_t>(spare_bytes / 2 / state_bytes, 1, std::min(usable, countable)));
}

}  // namespace

protocol::CacheSize size_cache(const models::ModelShape& shape, std::int64_t page_bytes,
                               const protocol::Settings& settings) {
  const std::int64_t page_tokens = shape.cache.page_tokens;
  page_bytes = std::max<std::int64_t>(page_bytes, 1);
  const std::int64_t state_bytes = shape.cache.state_bytes(settings.numerics.dtype);
  const std::int64_t needed =
      std::max<std::int64_t>(ceil_div<std::int64_t>(settings.max_model_len, page_tokens), 1);
  const int state_slots =
      count_state_slots(state_bytes, settings.kv_cache_bytes - needed * page_bytes, settings);
  const std::int64_t affordable =
      std::max<std::int64_t>(settings.kv_cache_bytes - state_slots * state_bytes, 0) / page_bytes;
  if (affordable < needed) {
    throw Error(
        "a KV cache of {} holds {} tokens, and {} need {}; raise --kv-cache-memory or lower --max-model-len",
        format_byte_size(settings.kv_cache_bytes), affordable * page_tokens, needed * page_tokens,
        format_byte_size(needed * page_bytes + state_bytes));
  }
  const std::int64_t wanted = settings.max_model_len > 0 ? settings.max_model_len : shape.max_positions;
  const std::int64_t usable =
      settings.prefix_caching ? affordable : settings.batch.sequences * ceil_div(wanted, page_tokens);
  const std::int64_t pages = std::min({affordable, usable, kMaxCacheRows / page_tokens});
  return {static_cast<int>(pages), page_bytes, state_slots, state_bytes,
          static_cast<int>(std::min(wanted, pages * page_tokens))};
}

std::int64_t disk_buffer_bytes(const models::ModelShape& shape, const protocol::Settings& settings) {
  if (!settings.disk_cache.is_on()) return 0;
  const DType dtype = settings.numerics.dtype;
  const std::int64_t block = std::max(shape.cache.unpadded_page_bytes(dtype), shape.cache.state_bytes(dtype));
  return 2 * (kDiskWindowBytes + block * settings.tensor_parallel_size);
}

}  // namespace cleave::ranks

#pragma once

#include <cstdint>

#include "base/byte_size.hpp"
#include "server/api_error.hpp"

namespace cleave::server {

struct CompletionLimits {
  int open_choices = 16384;  // that run or wait
  // Of replies that are held until they are complete: one, and all together.
  std::int64_t reply_bytes = std::int64_t{256} << 20;
  std::int64_t all_reply_bytes = std::int64_t{1} << 30;
};

inline ApiError reply_too_large(const CompletionLimits& limits) {
  return {
      400,
      fmt::format("the reply would be larger than {}; set 'stream', or lower 'max_tokens', 'n' or the number "
                  "of log-probabilities",
                  format_byte_size(limits.reply_bytes)),
      "stream", "reply_too_large"};
}

}  // namespace cleave::server

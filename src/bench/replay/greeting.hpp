#pragma once

#include <optional>
#include <string>

#include "bench/replay/http_pool.hpp"
#include "bench/replay/request_writer.hpp"

// What is asked of a server before the clock starts, so that a wrong address, key or option fails at once.
namespace cleave::replay {

/// The first that /v1/models lists.
std::string find_model(HttpPool& pool, const BaseUrl& url);

/// Sends `count` short requests, one at a time. No API tells the size of a vocabulary, so without `chosen` it
/// tries ever lower ranges of ids. Returns the range to use.
TokenRange warm_up(HttpPool& pool, const BaseUrl& url, RequestOptions options,
                   std::optional<TokenRange> chosen, int count);

}  // namespace cleave::replay

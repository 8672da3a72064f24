#pragma once

#include <vector>

#include "bench/replay/http_pool.hpp"
#include "bench/replay/reply_reader.hpp"
#include "bench/replay/request_writer.hpp"

namespace cleave::replay {

/// Sends each request at its time, whatever has become of those before it, and shows progress on standard
/// error. Returns a result for each that was sent; after an interrupt, some are still open. The pool is
/// spent.
std::vector<Result> run_open_loop(HttpPool& pool, const std::vector<Arrival>& arrivals,
                                  const RequestWriter& writer);

}  // namespace cleave::replay

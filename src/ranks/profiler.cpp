#include "ranks/profiler.hpp"

namespace cleave::ranks {

void RankProfiler::record(Span span) {
  constexpr std::size_t kMaxSpans = 1 << 20;  // if nobody collects them
  if (!is_tracing_ || span.start_microseconds == 0 || spans_.size() >= kMaxSpans) return;
  span.end_microseconds = clock_microseconds();
  spans_.push_back(span);
}

void RankProfiler::count_routes(int layer, std::shared_ptr<const Routes> routes) {
  uncounted_.emplace_back(layer, std::move(routes));
  count_arrived_routes();
}

void RankProfiler::count_arrived_routes() {
  for (; !uncounted_.empty() && !uncounted_.front().second->are_pending; uncounted_.pop_front()) {
    const auto& [layer, routes] = uncounted_.front();
    if (layer >= std::ssize(routes_)) routes_.resize(layer + 1);
    std::vector<std::int64_t>& counts = routes_[layer];
    for (const int expert : routes->experts) {
      if (expert >= std::ssize(counts)) counts.resize(expert + 1);
      ++counts[expert];
    }
  }
}

void RankProfiler::flush(protocol::Status& status) {
  count_arrived_routes();
  status.activity = std::exchange(activity_, {});
  status.spans = std::exchange(spans_, {});
  for (int layer = 0; layer < std::ssize(routes_); ++layer) {
    for (int expert = 0; std::int64_t& routes : routes_[layer]) {
      if (routes > 0) status.experts.push_back({layer, expert, std::exchange(routes, 0)});
      ++expert;
    }
  }
}

double RankProfiler::lap() {
  const Clock::time_point start = std::exchange(lap_start_, Clock::now());
  return std::chrono::duration<double>(lap_start_ - start).count();
}

}  // namespace cleave::ranks

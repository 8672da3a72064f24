#include "server/monitor/monitor.hpp"

#include <exception>
#include <utility>

#include "base/error.hpp"

namespace cleave::monitor {
namespace {

http::Response report(const char* content_type, const auto& write) try {
  return {.body = write(),
          .content_type = content_type,
          .headers = {{"X-Content-Type-Options", "nosniff"}, {"Cache-Control", "no-store"}}};
} catch (const std::exception& error) {
  return {.status = 500, .body = describe_failure(error), .content_type = "text/plain"};
}

}  // namespace

Monitor::Monitor(std::string model_name, bool can_chat, Engine& engine, bool logs_requests)
    : model_name_(std::move(model_name)),
      can_chat_(can_chat),
      engine_(engine),
      meter_(engine),
      log_(logs_requests),
      page_(status_page()),
      // Prometheus's rate() misses the first increase of a counter that did not exist before.
      refusals_{{400, 0}, {401, 0}, {403, 0}, {404, 0}, {503, 0}} {}

void Monitor::count_refusal(int status) {
  const std::lock_guard lock(refusals_mutex_);
  ++refusals_[status];
}

http::Response Monitor::metrics(bool is_authorized) const {
  return report("text/plain; version=0.0.4; charset=utf-8",
                [&] { return metrics_text(take_snapshot(), is_authorized); });
}

http::Response Monitor::status() const {
  return report("application/json", [&] { return status_json(take_snapshot()); });
}

Snapshot Monitor::take_snapshot() const {
  Snapshot snapshot{.model_name = model_name_,
                    .can_chat = can_chat_,
                    .uptime_seconds = microseconds_since(started_) / 1e6,
                    .is_ready = engine_.is_ready(),
                    .awaited = engine_.awaited(),
                    .ranks = engine_.ranks(),
                    .stats = engine_.stats(),
                    .requests = meter_.totals(),
                    .open = meter_.open_completions()};
  const std::lock_guard lock(refusals_mutex_);
  snapshot.refusals = refusals_;
  return snapshot;
}

}  // namespace cleave::monitor

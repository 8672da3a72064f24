#include "server/monitor/monitor.hpp"

#include <exception>

#include "base/error.hpp"
#include "server/monitor/status_page.hpp"
#include "server/served_model.hpp"

namespace cleave::server {

Monitor::Monitor(const ServedModel& model, Engine& engine)
    : model_(model),
      engine_(engine),
      meter_(engine),
      page_(status_page()),
      // A rate misses the first increase of a counter that did not exist before.
      refusals_{{400, 0}, {401, 0}, {403, 0}, {404, 0}, {503, 0}} {}

void Monitor::count_refusal(int status) {
  const std::lock_guard lock(refusals_mutex_);
  ++refusals_[status];
}

void Monitor::send_metrics(const std::shared_ptr<HttpReply>& reply, bool is_authorized) {
  send(is_authorized ? metrics_text : public_metrics_text, "text/plain; version=0.0.4; charset=utf-8", reply);
}

void Monitor::send_status(const std::shared_ptr<HttpReply>& reply) {
  send(status_json, "application/json", reply);
}

void Monitor::send(std::string (*write)(const Snapshot&), const char* content_type,
                   const std::shared_ptr<HttpReply>& reply) {
  writer_.push([this, write, content_type, reply] {
    if (reply->is_abandoned()) return;
    try {
      reply->send({.body = write(take_snapshot()),
                   .content_type = content_type,
                   .headers = {{"X-Content-Type-Options", "nosniff"}, {"Cache-Control", "no-store"}}});
    } catch (const std::exception& error) {
      reply->send({.status = 500, .body = describe_failure(error), .content_type = "text/plain"});
    }
  });
}

Snapshot Monitor::take_snapshot() const {
  Snapshot snapshot{.model_name = model_.name,
                    .can_chat = model_.tokenizer && model_.chat_encoder,
                    .uptime_seconds = microseconds_since(started_) / 1e6,
                    .is_ready = engine_.is_ready(),
                    .awaited = engine_.awaited(),
                    .ranks = engine_.ranks(),
                    .stats = engine_.stats(),
                    .requests = meter_.totals()};
  const std::lock_guard lock(refusals_mutex_);
  snapshot.refusals = refusals_;
  return snapshot;
}

}  // namespace cleave::server

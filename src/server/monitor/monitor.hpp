#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "base/timing.hpp"
#include "server/http.hpp"
#include "server/monitor/snapshot.hpp"
#include "server/task_queue.hpp"

namespace cleave::server {

struct ServedModel;

/// What an operator sees: /metrics, the status page, and the figures behind that. No call blocks.
class Monitor {
 public:
  Monitor(const ServedModel& model, Engine& engine);

  RequestMeter& meter() { return meter_; }
  /// For an HTTP request that never reached the engine.
  void count_refusal(int status);

  void send_page(const std::shared_ptr<HttpReply>& reply) const { reply->send(page_); }
  /// A scrape that lacks the server's key gets nothing that depends on the text of a prompt.
  void send_metrics(const std::shared_ptr<HttpReply>& reply, bool is_authorized);
  void send_status(const std::shared_ptr<HttpReply>& reply);

 private:
  void send(std::string (*write)(const Snapshot&), const char* content_type,
            const std::shared_ptr<HttpReply>& reply);
  Snapshot take_snapshot() const;

  const ServedModel& model_;
  const Engine& engine_;
  RequestMeter meter_;
  HttpResponse page_;
  Clock::time_point started_ = Clock::now();
  mutable std::mutex refusals_mutex_;
  std::map<int, std::int64_t> refusals_;
  // Ten thousand experts take too long to write for the network's thread, and a busy server must stay
  // visible.
  TaskQueue writer_{1};
};

}  // namespace cleave::server

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <string>

#include "engine/engine.hpp"
#include "server/access.hpp"
#include "server/api_server.hpp"
#include "server/completion.hpp"
#include "server/http.hpp"
#include "server/monitor/monitor.hpp"
#include "server/task_queue.hpp"

namespace cleave::server {

/// The routes, and what each one does.
class Api {
 public:
  Api(const ServedModel& model, Engine& engine, const ServerOptions& options);

  /// Does not block: a request with a body to parse and tokenise is passed to other threads.
  void serve(HttpRequest request, const std::shared_ptr<HttpReply>& reply);
  /// Counts the refusal too.
  HttpResponse refusal(const ApiError& error);
  /// Hands freed memory back to the system, soon.
  void return_memory();
  /// Answers every request under way with a 503, and ends the threads.
  void stop();

 private:
  struct Call {
    HttpRequest request;
    std::shared_ptr<HttpReply> reply;
    std::optional<std::string> client;  // as Access::client_of names it
  };
  using Handler = void (Api::*)(const Call&);

  void page(const Call& call) { monitor_.send_page(call.reply); }
  void metrics(const Call& call) { monitor_.send_metrics(call.reply, call.client.has_value()); }
  void status(const Call& call) { monitor_.send_status(call.reply); }
  void health(const Call& call);
  void models(const Call& call);
  void model(const Call& call);
  void cluster(const Call& call);
  void complete_text(const Call& call) { complete(Endpoint::text, call); }
  void complete_chat(const Call& call) { complete(Endpoint::chat, call); }
  void tokenize(const Call& call);
  void detokenize(const Call& call);

  TaskQueue& readers_for(const HttpRequest& request);
  void run(Handler handler, const Call& call);
  void complete(Endpoint endpoint, const Call& call);
  ApiError not_ready() const;
  void require_model(const std::string& name) const;
  Fields read_body(const Call& call) const;
  std::uint64_t next_seed();
  void log_unknown(const Fields& fields);

  const ServedModel model_;  // with the overrides
  Engine& engine_;
  CompletionLimits limits_;
  int max_reply_tokens_;
  Access access_;
  std::int64_t started_;
  std::mutex seeds_mutex_;
  std::mt19937_64 seeds_;
  std::mutex logged_mutex_;
  std::set<std::string> logged_fields_;
  std::atomic<bool> stopping_ = false;
  Monitor monitor_;
  Completions completions_;
  // Apart from the completions' threads and from each other, so that a request never waits for a far larger
  // one to be tokenised.
  TaskQueue small_readers_{4};
  TaskQueue medium_readers_{2};
  TaskQueue large_readers_{2};
};

}  // namespace cleave::server

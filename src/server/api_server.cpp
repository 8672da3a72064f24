#include "server/api_server.hpp"

#include <chrono>
#include <exception>
#include <functional>
#include <limits>
#include <mutex>
#include <thread>
#include <utility>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <malloc.h>

#include "base/log.hpp"
#include "server/access.hpp"
#include "server/core/sampling_fields.hpp"
#include "server/core/workers.hpp"
#include "server/http/server.hpp"
#include "server/routes.hpp"
#include "text/grammar/budget.hpp"

namespace cleave::server {
namespace {

namespace asio = boost::asio;
using core::ApiError;

ApiError shutting_down() { return {503, "the server is shutting down"}; }

}  // namespace

/// Checks each request against its route, and runs the handler on the right thread.
class ApiServer::Dispatcher {
 public:
  Dispatcher(const ServerOptions& options, const core::ServedModel& model, Engine& engine)
      : service_(options.overrides.applied_to(model), engine, options.limits,
                 options.seed.value_or(core::random_seed()), options.logs_requests),
        access_(options),
        http_(options.host, options.port, handlers()) {}

  const http::Server& http() const { return http_; }

  /// Answers every request under way with a 503, and ends the threads.
  void stop() {
    {
      const std::lock_guard lock(stopping_mutex_);
      stopping_ = true;
    }
    readers_.join();
    reporter_.join();
    service_.completions().stop(shutting_down());
  }

 private:
  http::Handlers handlers() {
    return {.serve = std::bind_front(&Dispatcher::serve, this),
            .refuse =
                [this](const http::Request& head, int status, const auto& cause) {
                  // Its route may not have been read, so it is logged in case that is one to generate.
                  return refusal(
                      {.dialect = &dialect_of(head), .log_entry = service_.monitor().log().begin("-")},
                      {status, cause});
                },
            .after_burst = [this] { asio::post(reporter_, [] { ::malloc_trim(0); }); }};
  }

  /// Runs on the I/O thread.
  void serve(http::Request request, const std::shared_ptr<http::Responder>& responder) {
    const HttpRoute* route = find_route(request);
    const core::Dialect& dialect = dialect_of(request);
    const core::Completions& completions = service_.completions();
    core::Call call{request.path, std::move(request.body), access_.identify(request), responder, &dialect};
    const bool generates = route != nullptr && route->work == HttpRoute::Work::generate;
    if (generates && !Access::is_preflight(request))
      call.log_entry = service_.monitor().log().begin(route->path);
    responder->add_headers(access_.cors_headers(request));

    if (const std::optional<ApiError> forbidden = access_.forbids(request)) {
      responder->send(refusal(call, *forbidden));
    } else if (Access::is_preflight(request)) {
      responder->send({.content_type = "text/plain"});
    } else if ((route == nullptr || route->needs_key) && !call.client) {
      const auto message =
          fmt::format("the API key is missing or wrong; send it as '{}'", dialect.key_header);
      responder->send(refusal(call, {401, message, core::Fault::invalid_key}));
    } else if (route == nullptr) {
      responder->send(refusal(call, no_route(request.path)));
    } else if (request.method != route->method) {
      const auto message =
          fmt::format("{:.200} takes {}, not {:.20}", request.path, methods_of(*route), request.method);
      http::Response response = refusal(call, {405, message});
      response.headers.emplace_back("Allow", methods_of(*route));
      responder->send(std::move(response));
    } else if (generates && completions.is_full()) {
      responder->send(refusal(call, completions.queue_is_full()));
    } else {
      call.resource = route->resource_in(request.path);
      dispatch(*route, std::move(call));
    }
  }

  void dispatch(const HttpRoute& route, core::Call call) {
    // A pool that has been joined would never run the call, so `run` refuses it here instead.
    const std::lock_guard lock(stopping_mutex_);
    if (stopping_ || route.work == HttpRoute::Work::quick) return run(route, call);
    if (route.work == HttpRoute::Work::report)
      return asio::post(reporter_, [this, &route, call = std::move(call)] { run(route, call); });
    const std::int64_t bytes = std::ssize(call.body);
    post_to_reader(route, std::move(call), bytes);
  }

  void post_to_reader(const HttpRoute& route, core::Call call, std::int64_t bytes) {
    using core::Workers;
    call.must_be_quick = bytes <= Workers::kMaxSmallBytes;
    call.thread_bytes = call.must_be_quick ? Workers::kMaxSmallBytes : Workers::kMaxMediumBytes;
    if (bytes > call.thread_bytes) call.thread_bytes = std::numeric_limits<std::int64_t>::max();
    readers_.post(bytes, [this, &route, call = std::move(call)] { run(route, call); });
  }

  void run(const HttpRoute& route, const core::Call& call) {
    if (call.responder->is_abandoned()) return log_unserved(call, monitor::LogEntry::kClientLeft);
    try {
      if (stopping_) throw shutting_down();
      route.handler(service_, call);
    } catch (const grammar::NotQuick&) {
      post_to_reader(route, call, core::Workers::kMaxMediumBytes);
    } catch (const core::NeedsLargerThread&) {
      post_to_reader(route, call, call.thread_bytes + 1);
    } catch (const ApiError& error) {
      call.responder->send(refusal(call, error));
    } catch (const Error& error) {
      call.responder->send(refusal(call, {400, error.what()}));
    } catch (const std::exception& error) {
      log::warning("{} failed: {}", core::quote(call.path), core::quote(error.what(), /*max_bytes=*/500));
      call.responder->send(refusal(call, {500, describe_failure(error)}));
    }
  }

  /// Counts and logs the refusal too.
  http::Response refusal(const core::Call& call, const ApiError& error) {
    service_.monitor().count_refusal(error.status);
    log_unserved(call, error.status);
    return call.dialect->error_response(error);
  }

  void log_unserved(const core::Call& call, int status) {
    if (!call.log_entry.route.empty()) service_.monitor().log().write(call.log_entry, status);
  }

  core::Service service_;
  Access access_;
  std::mutex stopping_mutex_;
  std::atomic<bool> stopping_ = false;
  core::Workers readers_;  // apart from the writers, so that no burst of requests delays a reply
  // The metrics of ten thousand experts are too slow for the I/O thread, and must not wait for the readers.
  asio::thread_pool reporter_{1};
  http::Server http_;  // last, as its thread uses all the rest
};

void limit_malloc_retention() {
  for (const int threshold : {M_MMAP_THRESHOLD, M_TRIM_THRESHOLD})
    ::mallopt(threshold, core::Workers::kMaxMediumBytes);
}

ApiServer::ApiServer(const ServerOptions& options, const core::ServedModel& model, Engine& engine)
    : dispatcher_(std::make_unique<Dispatcher>(options, model, engine)) {}

// The connections outlast this, to carry the last responses.
ApiServer::~ApiServer() { dispatcher_->stop(); }

void ApiServer::drain(const std::atomic<bool>& is_hurried) {
  dispatcher_->stop();
  while (!is_hurried && dispatcher_->http().is_sending())
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

int ApiServer::port() const { return dispatcher_->http().port(); }

std::string ApiServer::url() const { return dispatcher_->http().url(); }

}  // namespace cleave::server

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.hpp"
#include "server/core/completion_request.hpp"
#include "server/core/served_model.hpp"
#include "server/model_overrides.hpp"

namespace cleave::server {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  // 0 takes any free one
  std::optional<std::string> api_key;
  std::vector<std::string> keys_from_file;
  std::optional<std::vector<std::string>> allowed_origins;  // by default, those on the browser's machine
  std::optional<std::vector<std::string>> allowed_hosts;
  core::CompletionLimits limits;
  bool logs_requests = false;
  ModelOverrides overrides;
  std::optional<std::uint64_t> seed;  // makes the seeds of requests that have none

  bool needs_key() const { return api_key || !keys_from_file.empty(); }
};

/// Process-wide set-up for a server. Left to itself, glibc raises its thresholds for mmap and trimming after
/// one huge prompt, and each thread then keeps up to 64 MiB.
void limit_malloc_retention();

/// Serves the HTTP API on threads of its own, for as long as it lives.
class ApiServer {
 public:
  /// Binds at once, and answers 503 until the engine is ready. `engine` must outlive the server.
  ApiServer(const ServerOptions& options, const core::ServedModel& model, Engine& engine);
  /// Passes on all that the engine has said, cancels the requests that remain and tells their clients so.
  /// Clients then have a few seconds to take their responses.
  ~ApiServer();

  /// For when the engine has stopped. Waits while clients take their responses, however slowly, until
  /// `is_hurried`.
  void drain(const std::atomic<bool>& is_hurried);

  int port() const;
  /// An address at which this machine reaches the server, such as "http://127.0.0.1:8000".
  std::string url() const;

 private:
  class Dispatcher;
  std::unique_ptr<Dispatcher> dispatcher_;
};

}  // namespace cleave::server

#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "server/http/message.hpp"

// HTTP/1.1, with no knowledge of any API. Boost stays out of the headers, as it is slow to compile.
namespace cleave::http {

/// The callbacks of a Server. All run on the thread that serves every connection, so they must not block.
struct Handlers {
  using Refusal = std::function<Response(const Request& head, int status, const std::string& cause)>;

  std::function<void(Request, std::shared_ptr<Responder>)> serve;
  /// Writes the response to a request that is malformed or past a limit. `head` is as much as was read.
  Refusal refuse;
  /// Called once most of the memory that a burst of requests took has been freed.
  std::function<void()> after_burst = [] {};
};

/// Limits on all connections together. Session has the limits on each.
struct Limits {
  std::size_t connections = 32768;  // or as many as there are descriptors for
  std::size_t request_bytes = std::size_t{2} << 30;
  std::size_t unread_bytes = std::size_t{1} << 30;             // past it, the client with the most is dropped
  std::chrono::microseconds second = std::chrono::seconds(1);  // so that a test can speed up time
};

/// Whether a server on `host` can be reached only from this machine.
bool resolves_to_loopback(const std::string& host);

/// Serves every connection on one thread of its own.
class Server {
 public:
  /// Port 0 takes any free one. Raises the process's soft limit on descriptors.
  Server(const std::string& host, int port, Handlers handlers, const Limits& limits = {});
  /// Gives clients a few seconds to take what has been sent, then closes every connection.
  ~Server();

  /// Whether any client has yet to take what it was sent. Not for a handler to call.
  bool is_sending() const;
  int port() const;
  /// Names loopback for a server that listens on every address.
  std::string url() const;

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace cleave::http

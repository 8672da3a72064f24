#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "server/cord.hpp"

// HTTP/1.1, with no knowledge of the API. Boost stays behind this header, as it is slow to compile.
namespace cleave::server {

constexpr std::size_t kMaxHttpBodyBytes = std::size_t{32} << 20;

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;  // HEAD reads as GET; the server leaves out the reply's body
  std::string path;    // without the query
  std::string host;
  std::string authorization;
  std::string origin;
  std::string fetch_site;         // Sec-Fetch-Site
  std::string requested_with;     // X-Requested-With
  std::string requested_headers;  // of a browser's preflight
  std::string body;
};

struct HttpResponse {
  int status = 200;
  Cord body;
  std::string content_type = "application/json";
  HttpHeaders headers;
};

/// The way back to one request's client. Any thread may call it, even once the client or the server is gone.
class HttpReply {
 public:
  virtual ~HttpReply() = default;

  /// For whichever response follows. Call it before the reply goes to another thread.
  virtual void add_headers(HttpHeaders headers) = 0;
  virtual void send(HttpResponse response) = 0;

  /// In place of `send`: a response of server-sent events, written a piece at a time.
  virtual void open_stream() = 0;
  virtual void write_stream(Cord bytes) = 0;
  virtual void close_stream() = 0;

  /// Whether the connection closed before the response was complete.
  virtual bool is_abandoned() const = 0;
  /// `callback` must not block. It runs at once if the reply is already abandoned.
  virtual void when_abandoned(std::function<void()> callback) = 0;
};

/// All run on the thread that serves every connection, so they must not block.
struct HttpHandlers {
  using Refusal = std::function<HttpResponse(int status, const std::string& cause)>;

  std::function<void(HttpRequest, std::shared_ptr<HttpReply>)> serve;
  /// Words the response to a request that is malformed or past a limit.
  Refusal refuse;
  /// Most of the memory that a burst of requests took has been freed.
  std::function<void()> after_burst = [] {};
};

/// For all connections together; HttpSession has those for each.
struct HttpLimits {
  std::size_t connections = 32768;  // or as many as there are descriptors for
  std::size_t request_bytes = std::size_t{2} << 30;
  std::size_t unread_bytes = std::size_t{1} << 30;             // past it, the client with the most is dropped
  std::chrono::microseconds second = std::chrono::seconds(1);  // so that a test can hurry time
};

/// Whether a server on `host` can be reached only from this machine.
bool resolves_to_loopback(const std::string& host);

class HttpServer {
 public:
  /// Port 0 takes any free one. Raises the process's soft limit on descriptors.
  HttpServer(const std::string& host, int port, HttpHandlers handlers, const HttpLimits& limits = {});
  /// Gives clients a few seconds to take what has been sent, then closes every connection.
  ~HttpServer();

  /// Whether any client has yet to take what it was sent. Not for a handler to call.
  bool is_sending() const;
  int port() const;
  /// Names loopback for a server that listens on every address.
  std::string url() const;

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace cleave::server

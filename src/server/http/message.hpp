#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/http/cord.hpp"

namespace cleave::http {

constexpr std::size_t kMaxBodyBytes = std::size_t{32} << 20;

using Headers = std::vector<std::pair<std::string, std::string>>;

struct Request {
  std::string method;  // HEAD reads as GET; the server leaves out the response's body
  std::string path;    // without the query
  Headers headers;     // with their names in lower case
  std::string body;

  /// The value of the first header of this name, or "".
  std::string header(std::string_view lower_case_name) const {
    for (const auto& [name, value] : headers) {
      if (name == lower_case_name) return value;
    }
    return {};
  }
};

struct Response {
  int status = 200;
  Cord body;
  std::string content_type = "application/json";
  Headers headers;
};

/// Sends the response to one request. Any thread may call it, even once the client or the server is gone.
class Responder {
 public:
  virtual ~Responder() = default;

  /// For whichever response follows. Call it before the responder goes to another thread.
  virtual void add_headers(Headers headers) = 0;
  virtual void send(Response response) = 0;

  /// In place of `send`: a response of server-sent events, written a piece at a time.
  virtual void open_stream() = 0;
  virtual void write_stream(Cord bytes) = 0;
  virtual void close_stream() = 0;

  /// Whether the connection closed before the response was complete.
  virtual bool is_abandoned() const = 0;
  /// `callback` must not block. It runs at once if the connection has already closed.
  virtual void when_abandoned(std::function<void()> callback) = 0;
};

}  // namespace cleave::http

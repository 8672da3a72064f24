#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/file_descriptor.hpp"

namespace cleave::server {

/// A bare HTTP client on loopback, so that a test decides every byte and when to leave.
class Client {
 public:
  struct Response {
    int status = 0;
    std::string head;
    std::string body;
  };

  explicit Client(int port);

  void write(std::string_view bytes);
  /// `line` is such as "GET /health"; each of `headers` ends in CRLF.
  void send(std::string_view line, std::string_view body = {}, std::string_view headers = {});
  void leave() { socket_ = {}; }

  Response read_response();
  std::string read_head() { return read_through("\r\n\r\n"); }
  /// The data of the next server-sent event, after the head if it is the first; nothing at the end.
  std::optional<std::string> read_event();
  std::string read_through(std::string_view mark);
  std::string read_until_closed();

 private:
  bool receive();
  std::string read_bytes(std::size_t count);

  FileDescriptor socket_;
  std::string input_;
  bool is_in_stream_ = false;
};

}  // namespace cleave::server

#include "server/client.hpp"

#include <array>
#include <utility>

#include <arpa/inet.h>
#include <sys/socket.h>

#include "base/error.hpp"

namespace cleave::server {

Client::Client(int port) : socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
  const timeval patience{.tv_sec = 60};
  ::setsockopt(socket_.number(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  expect(::connect(socket_.number(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0,
         "a server to connect to");
}

void Client::write(std::string_view bytes) {
  expect(::send(socket_.number(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes),
         "the server to take every byte");
}

void Client::send(std::string_view line, std::string_view body, std::string_view headers) {
  write(fmt::format("{} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n{}\r\n{}", line, body.size(),
                    headers, body));
}

Client::Response Client::read_response() {
  constexpr std::string_view kLength = "Content-Length: ";
  Response response{.head = read_head()};
  response.status = std::stoi(response.head.substr(response.head.find(' ')));
  if (const std::size_t at = response.head.find(kLength); at != std::string::npos) {
    response.body = read_bytes(std::stoul(response.head.substr(at + kLength.size())));
  }
  return response;
}

std::optional<std::string> Client::read_event() {
  constexpr std::string_view kStart = "data: ";
  if (!std::exchange(is_in_stream_, true)) expect(read_response().status == 200, "a stream");
  std::string chunk = read_bytes(std::stoul(read_through("\r\n"), nullptr, 16));
  expect(read_bytes(2) == "\r\n", "the end of a chunk");
  is_in_stream_ = !chunk.empty();
  if (chunk.empty()) return std::nullopt;
  if (chunk.starts_with(':')) return read_event();
  if (chunk.starts_with("event: ")) chunk.erase(0, chunk.find('\n') + 1);
  expect(chunk.starts_with(kStart) && chunk.find('\n') == chunk.size() - 2 && chunk.ends_with('\n'),
         "one event");
  return chunk.substr(kStart.size(), chunk.size() - kStart.size() - 2);
}

std::string Client::read_until_closed() {
  while (receive()) {
  }
  return std::exchange(input_, {});
}

bool Client::receive() {
  std::array<char, 4096> bytes{};
  const ssize_t count = ::recv(socket_.number(), bytes.data(), bytes.size(), 0);
  expect(count >= 0, "bytes or an orderly close");
  input_.append(bytes.data(), count);
  return count > 0;
}

std::string Client::read_bytes(std::size_t count) {
  while (input_.size() < count) expect(receive(), "more bytes");
  std::string bytes = input_.substr(0, count);
  input_.erase(0, count);
  return bytes;
}

std::string Client::read_through(std::string_view mark) {
  while (input_.find(mark) == std::string::npos) expect(receive(), "more bytes");
  return read_bytes(input_.find(mark) + mark.size());
}

}  // namespace cleave::server

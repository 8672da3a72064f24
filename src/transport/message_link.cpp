#include "transport/message_link.hpp"

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>

#include <sys/socket.h>

#include "base/error.hpp"

namespace cleave {
namespace {

using Length = std::uint32_t;  // goes before each message

}  // namespace

void MessageLink::send(std::string_view message) {
  expect(std::in_range<Length>(message.size()), "a message under 4 GiB");
  const auto length = static_cast<Length>(message.size());
  std::string frame(reinterpret_cast<const char*>(&length), sizeof length);
  frame += message;

  const std::lock_guard lock(send_mutex_);
  for (std::string_view rest = frame; !rest.empty();) {
    const ssize_t sent = ::send(socket_.number(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    if (sent > 0) rest.remove_prefix(sent);
  }
}

std::optional<std::string> MessageLink::receive() {
  while (true) {
    if (std::optional<std::string> message = take_message()) return message;
    std::array<char, 16384> bytes;
    const ssize_t count = ::recv(socket_.number(), bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (count <= 0) {
      closed_ = count == 0 || (errno != EAGAIN && errno != EINTR);
      return std::nullopt;
    }
    received_.append(bytes.data(), count);
  }
}

std::optional<std::string> MessageLink::take_message() {
  Length length = 0;
  if (received_.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, received_.data(), sizeof length);
  if (received_.size() - sizeof length < length) return std::nullopt;
  std::string message = received_.substr(sizeof length, length);
  received_.erase(0, sizeof length + length);
  return message;
}

}  // namespace cleave

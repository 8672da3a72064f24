#include "transport/message_link.hpp"

#include <array>
#include <cerrno>
#include <cstring>

#include <sys/socket.h>

#include "base/error.hpp"

namespace cleave {
namespace {

using Length = std::uint32_t;  // goes before each message

}  // namespace

void MessageLink::send(std::string_view message) {
  const std::lock_guard lock(send_mutex_);
  append_frame(message);
  flush(0);
}

void MessageLink::queue(std::string_view message) {
  append_frame(message);
  flush(MSG_DONTWAIT);
  has_backlog_ = !unsent_.empty();
}

std::optional<std::string> MessageLink::receive(std::uint32_t most_bytes) {
  if (has_backlog_) {
    flush(MSG_DONTWAIT);
    has_backlog_ = !unsent_.empty();
  }
  while (true) {
    if (std::optional<std::string> message = take_message(most_bytes)) return message;
    std::array<char, 16384> bytes;
    const ssize_t count = ::recv(socket_.number(), bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (count <= 0) {
      closed_ = count == 0 || (errno != EAGAIN && errno != EINTR);
      return std::nullopt;
    }
    received_.append(bytes.data(), count);
  }
}

pollfd MessageLink::watch() const {
  return {descriptor(), static_cast<short>(has_backlog_ ? POLLIN | POLLOUT : POLLIN), 0};
}

void MessageLink::append_frame(std::string_view message) {
  expect(std::in_range<Length>(message.size()), "a message under 4 GiB");
  const auto length = static_cast<Length>(message.size());
  unsent_.append(reinterpret_cast<const char*>(&length), sizeof length).append(message);
}

void MessageLink::flush(int flags) {
  std::size_t done = 0;
  while (done < unsent_.size()) {
    const ssize_t sent = ::send(descriptor(), &unsent_[done], unsent_.size() - done, flags | MSG_NOSIGNAL);
    if (sent >= 0) {
      done += sent;
    } else if (errno == EAGAIN) {
      break;
    } else if (errno != EINTR) {
      done = unsent_.size();
    }
  }
  unsent_.erase(0, done);
}

std::optional<std::string> MessageLink::take_message(std::uint32_t most_bytes) {
  Length length = 0;
  if (received_.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, received_.data(), sizeof length);
  if (length > most_bytes) throw Error("it does not speak Cleave's protocol");
  if (received_.size() - sizeof length < length) return std::nullopt;
  std::string message = received_.substr(sizeof length, length);
  received_.erase(0, sizeof length + length);
  return message;
}

}  // namespace cleave

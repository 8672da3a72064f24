#include "transport/message_link.hpp"

#include <array>
#include <cstring>

#include "base/error.hpp"

namespace cleave::transport {
namespace {

using Length = std::uint32_t;  // goes before each message

}  // namespace

void MessageLink::send(std::string_view message) {
  const std::lock_guard lock(send_mutex_);
  append_frame(message);
  while (!flush()) {
    pollfd watched{descriptor(), POLLOUT, 0};
    ::poll(&watched, 1, -1);
  }
}

void MessageLink::queue(std::string_view message) {
  append_frame(message);
  has_backlog_ = !flush();
}

bool MessageLink::send_backlog() {
  if (has_backlog_) has_backlog_ = !flush();
  return !has_backlog_;
}

std::optional<std::string> MessageLink::receive(std::uint32_t max_bytes) {
  send_backlog();
  while (true) {
    if (std::optional<std::string> message = take_message(max_bytes)) return message;
    std::array<char, 16384> bytes;
    const std::size_t count = stream_->read(std::as_writable_bytes(std::span(bytes)));
    if (count == 0) return std::nullopt;
    received_.append(bytes.data(), count);
  }
}

void MessageLink::append_frame(std::string_view message) {
  expect(std::in_range<Length>(message.size()), "a message under 4 GiB");
  const auto length = static_cast<Length>(message.size());
  unsent_.append(reinterpret_cast<const char*>(&length), sizeof length).append(message);
}

bool MessageLink::flush() {
  std::span<const std::byte> rest = std::as_bytes(std::span(unsent_));
  while (const std::size_t count = rest.empty() ? 0 : stream_->write(rest)) rest = rest.subspan(count);
  unsent_.erase(0, unsent_.size() - rest.size());
  return stream_->flush() && unsent_.empty();
}

std::optional<std::string> MessageLink::take_message(std::uint32_t max_bytes) {
  Length length = 0;
  if (received_.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, received_.data(), sizeof length);
  if (length > max_bytes) throw Error("it does not speak Cleave's protocol");
  if (received_.size() - sizeof length < length) return std::nullopt;
  std::string message = received_.substr(sizeof length, length);
  received_.erase(0, sizeof length + length);
  return message;
}

}  // namespace cleave::transport

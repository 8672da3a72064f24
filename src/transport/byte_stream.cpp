#include "transport/byte_stream.hpp"

#include <cerrno>

#include <sys/socket.h>

namespace cleave::transport {

std::size_t SocketStream::write(std::span<const std::byte> bytes) {
  const ssize_t count = ::send(descriptor(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count >= 0) return count;
  return errno == EAGAIN ? 0 : bytes.size();
}

std::size_t SocketStream::read(std::span<std::byte> room) {
  const ssize_t count = ::recv(descriptor(), room.data(), room.size(), MSG_DONTWAIT);
  if (count > 0) return count;
  is_closed_ = count == 0 || errno != EAGAIN;
  return 0;
}

}  // namespace cleave::transport

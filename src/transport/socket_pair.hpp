#pragma once

#include <array>
#include <utility>

#include <sys/socket.h>

#include "base/error.hpp"
#include "base/file_descriptor.hpp"

namespace cleave::transport {

/// Two connected stream sockets, both close-on-exec.
inline std::pair<FileDescriptor, FileDescriptor> make_socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error("cannot make a link between ranks: {}", errno_text());
  }
  return {FileDescriptor(ends[0]), FileDescriptor(ends[1])};
}

}  // namespace cleave::transport

#include "transport/mailbox.hpp"

#include <cerrno>
#include <cstddef>
#include <cstring>

#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.hpp"

namespace cleave {
namespace {

using Descriptors = std::array<int, 2>;  // the memory and the doorbell

/// A socket that `attach`, which is bind or connect, has tied to `name`. Not open if that fails.
FileDescriptor socket_at(const std::string& name, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  FileDescriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const bool attached =
      socket.is_open() && attach(socket.number(), reinterpret_cast<const sockaddr*>(&address),
                                 offsetof(sockaddr_un, sun_path) + 1 + length) == 0;
  return attached ? std::move(socket) : FileDescriptor();
}

/// A datagram of one key, with room for its descriptors.
struct Envelope {
  LinkKey key{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Descriptors))> control{};
  iovec body{key.data(), key.size()};
  msghdr header{
      .msg_iov = &body, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

}  // namespace

Mailbox::Mailbox(std::string name) : name_(std::move(name)), socket_(socket_at(name_, ::bind)) {
  if (!socket_.is_open()) throw Error("cannot make a Unix socket: {}", errno_text());
}

std::optional<Mailbox::Parcel> Mailbox::collect() {
  Envelope envelope;
  const ssize_t count = ::recvmsg(socket_.number(), &envelope.header, MSG_CMSG_CLOEXEC);
  if (count < 0 && errno != EINTR) throw Error("cannot receive shared memory: {}", errno_text());
  const cmsghdr* rights = count < 0 ? nullptr : CMSG_FIRSTHDR(&envelope.header);
  if (rights == nullptr) return std::nullopt;

  Descriptors descriptors{-1, -1};
  std::memcpy(descriptors.data(), CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
  Parcel parcel{envelope.key, {FileDescriptor(descriptors[0]), FileDescriptor(descriptors[1]), 1}};
  if (count != sizeof(LinkKey) || !parcel.end.doorbell.is_open()) return std::nullopt;
  return parcel;
}

bool Mailbox::can_reach(const std::string& name) { return socket_at(name, ::connect).is_open(); }

void Mailbox::post(const std::string& name, const Parcel& parcel) {
  Envelope envelope{parcel.key};
  const Descriptors descriptors = {parcel.end.memory.number(), parcel.end.doorbell.number()};
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  *rights = {.cmsg_len = CMSG_LEN(sizeof descriptors), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), descriptors.data(), sizeof descriptors);

  const FileDescriptor socket = socket_at(name, ::connect);
  while (!socket.is_open() || ::sendmsg(socket.number(), &envelope.header, MSG_NOSIGNAL) < 0) {
    if (errno != EINTR) throw Error("cannot hand over shared memory: {}", errno_text());
  }
}

}  // namespace cleave

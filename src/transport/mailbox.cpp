#include "transport/mailbox.hpp"

#include <cerrno>
#include <cstddef>
#include <cstring>

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.hpp"

namespace cleave::transport {
namespace {

using Descriptors = std::array<int, 2>;  // the memory and the doorbell

// Any local process may post, so windows that nobody collects must not pile up.
constexpr std::size_t kMaxUnclaimed = 1024;

FileDescriptor new_socket() {
  return FileDescriptor(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

bool attach(const FileDescriptor& socket, const std::string& name,
            int (*bind_or_connect)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return socket.is_open() && bind_or_connect(socket.number(), reinterpret_cast<const sockaddr*>(&address),
                                             offsetof(sockaddr_un, sun_path) + 1 + length) == 0;
}

bool is_abandoned(const WindowEnd& end) {
  pollfd watched{end.doorbell.number(), POLLRDHUP, 0};
  return ::poll(&watched, 1, 0) > 0;
}

/// A packet of one key, with room for its descriptors.
struct Packet {
  LinkKey key{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Descriptors))> control{};
  iovec body{key.data(), key.size()};
  msghdr header{
      .msg_iov = &body, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

}  // namespace

Mailbox::Mailbox(std::string name) : name_(std::move(name)), socket_(new_socket()) {
  if (!attach(socket_, name_, ::bind) || ::listen(socket_.number(), SOMAXCONN) != 0)
    throw Error("cannot make a Unix socket: {}", errno_text());
}

std::optional<WindowEnd> Mailbox::collect(const LinkKey& key) {
  while (senders_.size() < kMaxUnclaimed) {
    FileDescriptor sender(::accept4(socket_.number(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!sender.is_open()) break;
    senders_.push_back(std::move(sender));
  }
  receive_packets();
  auto wanted = windows_.extract(key);
  std::erase_if(windows_, [](const auto& window) { return is_abandoned(window.second); });
  while (windows_.size() >= kMaxUnclaimed) windows_.erase(windows_.begin());
  while (senders_.size() >= kMaxUnclaimed) senders_.pop_front();
  return wanted ? std::optional(std::move(wanted.mapped())) : std::nullopt;
}

void Mailbox::receive_packets() {
  std::erase_if(senders_, [this](const FileDescriptor& sender) {
    Packet packet;
    const ssize_t count = ::recvmsg(sender.number(), &packet.header, MSG_CMSG_CLOEXEC);
    if (count < 0) return errno != EAGAIN;
    Descriptors descriptors{-1, -1};
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&packet.header))
      std::memcpy(descriptors.data(), CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
    WindowEnd end{FileDescriptor(descriptors[0]), FileDescriptor(descriptors[1]), 1};
    if (count == sizeof(LinkKey) && end.doorbell.is_open()) windows_.emplace(packet.key, std::move(end));
    return true;
  });
}

// A mailbox that nobody reads fills its backlog with these probes, so EAGAIN also means that it is there.
bool Mailbox::can_reach(const std::string& name) {
  const FileDescriptor socket = new_socket();
  return attach(socket, name, ::connect) || errno == EAGAIN;
}

void Mailbox::post(const std::string& name, const LinkKey& key, const WindowEnd& end) {
  Packet packet{key};
  const Descriptors descriptors = {end.memory.number(), end.doorbell.number()};
  cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
  *rights = {.cmsg_len = CMSG_LEN(sizeof descriptors), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), descriptors.data(), sizeof descriptors);

  const FileDescriptor socket = new_socket();
  if (!attach(socket, name, ::connect) || ::sendmsg(socket.number(), &packet.header, MSG_NOSIGNAL) < 0)
    throw Error("cannot hand over shared memory: {}", errno_text());
}

}  // namespace cleave::transport

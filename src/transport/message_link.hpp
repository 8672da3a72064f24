#pragma once

#include <cstdint>
#include <limits>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <poll.h>

#include "base/file_descriptor.hpp"

namespace cleave {

/// Whole messages over a stream socket. Any thread may `send`, or else one may `queue`; one receives.
/// A message to a peer that has gone is dropped: the receiving side notices the loss.
class MessageLink {
 public:
  explicit MessageLink(FileDescriptor socket) : socket_(std::move(socket)) {}

  int descriptor() const { return socket_.number(); }
  /// Waits for room.
  void send(std::string_view message);
  /// Never waits: what the socket has no room for goes out during later calls of `receive`.
  void queue(std::string_view message);
  /// The next message if all of it has come. Never waits. Throws as soon as one is announced that is longer
  /// than `most_bytes`.
  std::optional<std::string> receive(std::uint32_t most_bytes = std::numeric_limits<std::uint32_t>::max());
  /// What to poll for, once `receive` has returned nothing.
  pollfd watch() const;
  /// The peer has gone, and `receive` has returned all that it sent.
  bool is_closed() const { return closed_; }

 private:
  void append_frame(std::string_view message);
  void flush(int flags);
  std::optional<std::string> take_message(std::uint32_t most_bytes);

  FileDescriptor socket_;
  std::mutex send_mutex_;
  std::string unsent_;
  std::string received_;
  bool has_backlog_ = false;  // of `queue`
  bool closed_ = false;
};

}  // namespace cleave

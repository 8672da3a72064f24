#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "transport/byte_stream.hpp"

namespace cleave::transport {

/// Length-prefixed messages over a ByteStream. Either one thread calls `queue` and `receive`, or, over a
/// plain socket, any thread may `send`. Messages to a peer that has gone are dropped.
class MessageLink {
 public:
  explicit MessageLink(std::shared_ptr<ByteStream> stream) : stream_(std::move(stream)) {}
  explicit MessageLink(FileDescriptor socket)
      : MessageLink(std::make_shared<SocketStream>(std::move(socket))) {}

  int descriptor() const { return stream_->descriptor(); }
  /// Blocks until the socket has taken the whole message.
  void send(std::string_view message);
  /// Never waits: what the socket has no room for goes out during later calls of `receive`.
  void queue(std::string_view message);
  /// Goes on sending what `queue` has left, and returns whether all of it is out.
  bool send_backlog();
  /// The next message, if all of it has arrived. Never waits. Throws at a length prefix over `max_bytes`.
  std::optional<std::string> receive(std::uint32_t max_bytes = std::numeric_limits<std::uint32_t>::max());
  /// What to poll for, once `receive` has returned nothing.
  pollfd watch() const { return stream_->watch(has_backlog_); }
  /// The peer has gone, and `receive` has returned all that it sent.
  bool is_closed() const { return stream_->is_closed(); }

 private:
  void append_frame(std::string_view message);
  /// Returns whether everything has been sent.
  bool flush();
  std::optional<std::string> take_message(std::uint32_t max_bytes);

  std::shared_ptr<ByteStream> stream_;
  std::mutex send_mutex_;
  std::string unsent_;
  std::string received_;
  bool has_backlog_ = false;  // `queue` left bytes unsent
};

}  // namespace cleave::transport

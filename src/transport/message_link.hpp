#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/file_descriptor.hpp"

namespace cleave {

/// Whole messages over a stream socket. Any thread may send; one receives.
class MessageLink {
 public:
  explicit MessageLink(FileDescriptor socket) : socket_(std::move(socket)) {}

  int descriptor() const { return socket_.number(); }
  /// Waits for room. A message to a peer that has gone is dropped: the receiving side notices the loss.
  void send(std::string_view message);
  /// The next message if all of it has come. Never waits.
  std::optional<std::string> receive();
  /// The peer has gone, and `receive` has returned all that it sent.
  bool is_closed() const { return closed_; }

 private:
  std::optional<std::string> take_message();

  FileDescriptor socket_;
  std::mutex send_mutex_;
  std::string received_;
  bool closed_ = false;
};

}  // namespace cleave

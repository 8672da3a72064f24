#pragma once

#include <chrono>
#include <cstddef>
#include <span>
#include <utility>

#include <poll.h>

#include "base/file_descriptor.hpp"

namespace cleave::transport {

/// Sleeps until one descriptor is ready, or for `timeout` at most.
inline void wait_for(pollfd watched, std::chrono::milliseconds timeout) {
  ::poll(&watched, 1, static_cast<int>(timeout.count()));
}

/// A non-blocking, ordered byte stream in both directions. Writes to a peer that has gone are dropped: the
/// reading side notices the loss.
class ByteStream {
 public:
  virtual ~ByteStream() = default;

  /// Accepts as many bytes as fit, and returns their number. They may stay buffered until `flush`.
  virtual std::size_t write(std::span<const std::byte> bytes) = 0;
  /// Passes buffered bytes to the socket. Returns whether the buffer is now empty.
  virtual bool flush() = 0;
  /// Returns how many bytes it has put in `room`: 0 if none has come.
  virtual std::size_t read(std::span<std::byte> room) = 0;
  /// The peer has gone, and `read` has returned all that it sent.
  virtual bool is_closed() const = 0;
  virtual int descriptor() const = 0;

  /// What to poll for: input, and room to write if the caller has unsent bytes.
  pollfd watch(bool has_backlog) const {
    return {descriptor(), static_cast<short>(has_backlog ? POLLIN | POLLOUT : POLLIN), 0};
  }
};

/// An unbuffered, unencrypted stream socket. One thread may write while another reads.
class SocketStream final : public ByteStream {
 public:
  explicit SocketStream(FileDescriptor socket) : socket_(std::move(socket)) {}

  std::size_t write(std::span<const std::byte> bytes) override;
  bool flush() override { return true; }
  std::size_t read(std::span<std::byte> room) override;
  bool is_closed() const override { return is_closed_; }
  int descriptor() const override { return socket_.number(); }

 private:
  FileDescriptor socket_;
  bool is_closed_ = false;
};

}  // namespace cleave::transport

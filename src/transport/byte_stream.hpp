#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include <poll.h>

#include "base/file_descriptor.hpp"

namespace cleave::transport {

/// Ordered bytes in both directions. No call blocks. What is written to a peer that has gone is dropped: the
/// reading side notices the loss.
class ByteStream {
 public:
  virtual ~ByteStream() = default;

  /// Takes as many bytes as there is room for, and returns their number. They may wait for `flush`.
  virtual std::size_t write(std::span<const std::byte> bytes) = 0;
  /// Passes written bytes to the system. Returns whether none is left.
  virtual bool flush() = 0;
  /// Returns how many bytes it has put in `room`: 0 if none has come.
  virtual std::size_t read(std::span<std::byte> room) = 0;
  /// The peer has gone, and `read` has returned all that it sent.
  virtual bool is_closed() const = 0;
  virtual int descriptor() const = 0;

  pollfd watch(bool has_backlog) const {
    return {descriptor(), static_cast<short>(has_backlog ? POLLIN | POLLOUT : POLLIN), 0};
  }
};

/// A stream socket as it is. One thread may write while another reads.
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

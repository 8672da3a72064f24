#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "transport/private_slots.hpp"
#include "transport/tls.hpp"

namespace cleave::transport {

/// One end of a TLS link: it moves messages between the slots and the stream.
class TlsConnection : public PrivateSlots {
 public:
  /// A server's `socket` listens, and a client's is connecting.
  TlsConnection(FileDescriptor socket, TlsStream::Side side, const LinkKey& key, std::int64_t slot_bytes);

  /// The link's thread. Returns when the peer is lost, or soon after `close`.
  void run();

  // For the rank's thread.
  void send(int slot, std::int64_t bytes);
  /// The peer gets what was sent so far, and then sees the link as lost, if it can be reached soon enough.
  void close();

 private:
  /// Goes before each message.
  struct Header {
    std::int64_t slot = 0;
    std::int64_t bytes = 0;
  };

  /// A message on its way out or in.
  struct Transfer {
    Header header;
    std::size_t done = 0;  // of the header and the body together

    std::span<std::byte> next_bytes(std::span<std::byte> body);
  };

  bool await_peer();
  void carry();
  bool write_some();
  bool read_some();
  bool sleep(std::vector<pollfd> watched);

  FileDescriptor listener_;
  std::string secret_;
  Wakeup wakeup_;
  std::atomic<std::int64_t> closes_at_ = 0;  // in microseconds, once the rank has let go

  std::mutex queue_mutex_;  // only ever held briefly, so that the rank never waits for a transfer
  std::deque<Header> queue_;

  std::mutex stream_mutex_;
  std::unique_ptr<TlsStream> stream_;
  std::optional<Transfer> outgoing_;
  Transfer incoming_;
};

}  // namespace cleave::transport

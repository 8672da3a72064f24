#include "transport/tls_channel.hpp"

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>

#include "base/log.hpp"
#include "base/timing.hpp"
#include "transport/private_channel.hpp"
#include "transport/shared_memory.hpp"
#include "transport/tcp.hpp"
#include "transport/tls.hpp"

namespace cleave::transport {
namespace {

// The limit on a graceful close, as a stopped or unreachable peer never takes the last messages.
constexpr std::int64_t kLingerMicroseconds = 2'000'000;
// Moved in one direction before the other is served. It also bounds what the rank's own thread encrypts.
constexpr std::size_t kBytesPerPass = 256 << 10;
// Anyone may connect, so the oldest pending connection is dropped: idle ones must not lock the peer out.
constexpr std::size_t kMaxPendingHandshakes = 16;

/// One end of a TLS link: it moves messages between the slots and the stream.
class TlsConnection : public PrivateSlots {
 public:
  /// A server's `socket` listens, and a client's is connecting.
  TlsConnection(FileDescriptor socket, TlsStream::Side side, const LinkKey& key, std::int64_t slot_bytes);

  /// The link's thread. Returns when the peer is lost, or soon after `close`.
  void run();

  // For the rank's thread.
  void send(int slot, std::int64_t bytes);
  /// Closes gracefully: the peer gets what was sent so far and then sees the link as lost.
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

  bool accept_peer();
  void run_transfers();
  bool write_some();
  bool read_some();
  bool sleep(std::vector<pollfd> watched);

  FileDescriptor listener_;
  std::string secret_;
  Wakeup wakeup_;
  std::atomic<std::int64_t> closes_at_ = 0;  // in microseconds; set by `close`

  std::mutex queue_mutex_;  // only ever held briefly, so that the rank never waits for a transfer
  std::deque<Header> queue_;

  std::mutex stream_mutex_;
  std::unique_ptr<TlsStream> stream_;
  std::optional<Transfer> outgoing_;
  Transfer incoming_;
};

/// The next piece of the header or of `body` to move. Empty once the transfer is complete.
std::span<std::byte> TlsConnection::Transfer::next_bytes(std::span<std::byte> body) {
  if (done < sizeof header) return std::as_writable_bytes(std::span(&header, 1)).subspan(done);
  const std::span<std::byte> rest = body.subspan(done - sizeof header);
  return rest.first(std::min(rest.size(), kBytesPerPass));
}

TlsConnection::TlsConnection(FileDescriptor socket, TlsStream::Side side, const LinkKey& key,
                             std::int64_t slot_bytes)
    : PrivateSlots(slot_bytes), secret_(key.begin(), key.end()) {
  if (side == TlsStream::Side::server) {
    listener_ = std::move(socket);
  } else {
    stream_ = std::make_unique<TlsStream>(std::move(socket), side, secret_);
  }
}

void TlsConnection::send(int slot, std::int64_t bytes) {
  {
    const std::lock_guard lock(queue_mutex_);
    queue_.push_back({slot, std::clamp<std::int64_t>(bytes, 0, std::ssize(outbox(slot)))});
  }
  // Sending on the rank's thread saves a small message the latency of waking the link's thread.
  const std::unique_lock lock(stream_mutex_, std::try_to_lock);
  if (!lock || !stream_ || write_some()) wakeup_.signal();
}

void TlsConnection::close() {
  closes_at_ = clock_microseconds() + kLingerMicroseconds;
  wakeup_.signal();
}

void TlsConnection::run() {
  try {
    if (!listener_.is_open() || accept_peer()) run_transfers();
  } catch (const Error& error) {
    log::warning("a link between ranks has failed: {}", error.what());
  }
  announce_loss();
  const std::lock_guard lock(stream_mutex_);
  stream_.reset();
}

/// Accepts connections until one completes the handshake. False if the rank closed the link first.
bool TlsConnection::accept_peer() {
  const FileDescriptor listener = std::move(listener_);
  std::deque<std::unique_ptr<TlsStream>> pending;
  while (true) {
    std::vector<pollfd> watched = {{listener.number(), POLLIN, 0}};
    for (const auto& stream : pending) watched.push_back(stream->watch(!stream->flush()));
    if (!sleep(std::move(watched))) return false;

    tcp::Address address;
    if (FileDescriptor socket = tcp::accept(listener.number(), address); socket.is_open()) {
      if (pending.size() == kMaxPendingHandshakes) pending.pop_front();
      pending.push_back(std::make_unique<TlsStream>(std::move(socket), TlsStream::Side::server, secret_));
    }
    for (std::unique_ptr<TlsStream>& stream : pending) {
      try {
        if (stream->handshake()) {
          const std::lock_guard lock(stream_mutex_);
          stream_ = std::move(stream);
          return true;
        }
        if (stream->is_closed()) stream.reset();
      } catch (const Error&) {
        stream.reset();
      }
    }
    std::erase(pending, nullptr);
  }
}

void TlsConnection::run_transfers() {
  while (true) {
    const bool is_closing = closes_at_ != 0;  // read first, so that the queue holds all that was sent
    std::unique_lock lock(stream_mutex_);
    const bool has_more_input = read_some();
    const bool has_more_output = write_some();
    if (stream_->is_closed()) return;
    const bool is_blocked = !stream_->flush();
    const bool can_write = stream_->is_established() && !is_blocked;
    // Half-close and wait for the peer: closing with unread input would reset, and discard our last bytes.
    if (is_closing && can_write && !has_more_output) ::shutdown(stream_->descriptor(), SHUT_WR);
    const bool can_go_on = has_more_input || (has_more_output && can_write);
    const pollfd watched = stream_->watch(is_blocked);
    lock.unlock();
    if (!can_go_on && !sleep({watched})) return;
  }
}

/// Returns whether anything is left to send.
bool TlsConnection::write_some() {
  for (std::size_t moved = 0; moved < kBytesPerPass;) {
    if (!outgoing_) {
      std::unique_lock lock(queue_mutex_);
      if (queue_.empty()) {
        lock.unlock();
        return !stream_->flush();
      }
      outgoing_ = {queue_.front()};
      queue_.pop_front();
    }
    const auto [slot, bytes] = outgoing_->header;
    const std::size_t count =
        stream_->write(outgoing_->next_bytes(outbox(static_cast<int>(slot)).first(bytes)));
    if (count == 0) break;
    moved += count;
    outgoing_->done += count;
    if (outgoing_->done == sizeof(Header) + bytes) outgoing_.reset();
  }
  return true;
}

/// Returns whether more may have come.
bool TlsConnection::read_some() {
  const auto& [slot, bytes] = incoming_.header;
  for (std::size_t moved = 0; moved < kBytesPerPass;) {
    std::span<std::byte> body;
    if (incoming_.done >= sizeof(Header)) body = inbox(static_cast<int>(slot)).first(bytes);
    const std::size_t count = stream_->read(incoming_.next_bytes(body));
    if (count == 0) return false;
    moved += count;
    incoming_.done += count;
    if (incoming_.done < sizeof(Header)) continue;
    if (slot < 0 || slot >= Channel::kSlots || bytes < 0 || bytes > std::ssize(inbox(0)))
      throw Error("the peer sent {} bytes for slot {}, which has no room for them", bytes, slot);
    if (incoming_.done < sizeof(Header) + bytes) continue;
    announce_arrival(static_cast<int>(slot), bytes);
    incoming_ = {};
  }
  return true;
}

/// Sleeps until one of `watched` is ready or the rank wakes us. False once the linger time is up.
bool TlsConnection::sleep(std::vector<pollfd> watched) {
  const std::int64_t closes_at = closes_at_;
  const int milliseconds = closes_at == 0 ? -1 : static_cast<int>((closes_at - clock_microseconds()) / 1000);
  if (closes_at != 0 && milliseconds <= 0) return false;
  watched.push_back({wakeup_.descriptor(), POLLIN, 0});
  ::poll(watched.data(), watched.size(), milliseconds);
  if (watched.back().revents != 0) wakeup_.clear();
  return true;
}

class TlsChannel final : public PrivateChannel {
 public:
  TlsChannel(std::shared_ptr<TlsConnection> connection, std::string endpoint)
      : PrivateChannel(connection, std::move(endpoint)), connection_(std::move(connection)) {}
  ~TlsChannel() override { connection_->close(); }

  std::string_view transport() const override { return "tls"; }
  void publish(int slot, std::int64_t bytes) override { connection_->send(slot, bytes); }

 private:
  std::shared_ptr<TlsConnection> connection_;
};

/// Starts the link's thread, adds it to `threads`, and drops those that have finished.
std::shared_ptr<Channel> start_link(std::shared_ptr<TlsConnection> connection, std::string endpoint,
                                    std::list<std::future<void>>& threads) {
  threads.remove_if([](const std::future<void>& thread) {
    return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  // The future keeps the lambda, so the lambda gives up its reference: the slots must be freed with the link.
  threads.push_back(
      std::async(std::launch::async, [connection]() mutable { std::exchange(connection, {})->run(); }));
  return std::make_shared<TlsChannel>(std::move(connection), std::move(endpoint));
}

}  // namespace

std::shared_ptr<Channel> TlsNetwork::accept(const std::string& ip, const LinkKey& key,
                                            std::int64_t window_bytes) {
  FileDescriptor listener = tcp::listen_on_free_port(ip);
  std::string endpoint = tcp::local_address(listener.number()).text();
  auto connection = std::make_shared<TlsConnection>(std::move(listener), TlsStream::Side::server, key,
                                                    slot_bytes_in(window_bytes));
  return start_link(std::move(connection), std::move(endpoint), threads_);
}

std::shared_ptr<Channel> TlsNetwork::connect(const std::string& endpoint, const LinkKey& key,
                                             std::int64_t window_bytes) {
  auto connection = std::make_shared<TlsConnection>(
      tcp::begin_connect(tcp::parse(endpoint)), TlsStream::Side::client, key, slot_bytes_in(window_bytes));
  return start_link(std::move(connection), endpoint, threads_);
}

}  // namespace cleave::transport

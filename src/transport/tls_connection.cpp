#include "transport/tls_connection.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/timing.hpp"
#include "transport/tcp.hpp"

namespace cleave::transport {
namespace {

// A peer that is stopped or cut off would never take the last messages.
constexpr std::int64_t kLingerMicroseconds = 2'000'000;
// In one direction, before the other has its turn. It also bounds what a rank encrypts itself.
constexpr std::size_t kBytesPerTurn = 256 << 10;
// Anyone may call the port, and must not keep the peer out by saying nothing.
constexpr std::size_t kMaxCallers = 16;

}  // namespace

/// Empty once all has been moved.
std::span<std::byte> TlsConnection::Transfer::next_bytes(std::span<std::byte> body) {
  if (done < sizeof header) return std::as_writable_bytes(std::span(&header, 1)).subspan(done);
  const std::span<std::byte> rest = body.subspan(done - sizeof header);
  return rest.first(std::min(rest.size(), kBytesPerTurn));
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
  // Sending from this thread spares a small message the wait for another to wake.
  const std::unique_lock lock(stream_mutex_, std::try_to_lock);
  if (!lock || !stream_ || write_some()) wakeup_.signal();
}

void TlsConnection::close() {
  closes_at_ = clock_microseconds() + kLingerMicroseconds;
  wakeup_.signal();
}

void TlsConnection::run() {
  try {
    if (!listener_.is_open() || await_peer()) carry();
  } catch (const Error& error) {
    log::warning("a link between ranks has failed: {}", error.what());
  }
  announce_loss();
  const std::lock_guard lock(stream_mutex_);
  stream_.reset();
}

/// False if the rank let go first.
bool TlsConnection::await_peer() {
  const FileDescriptor listener = std::move(listener_);
  std::deque<std::unique_ptr<TlsStream>> callers;
  while (true) {
    std::vector<pollfd> watched = {{listener.number(), POLLIN, 0}};
    for (const auto& caller : callers) watched.push_back(caller->watch(!caller->flush()));
    if (!sleep(std::move(watched))) return false;

    tcp::Address address;
    if (FileDescriptor socket = tcp::accept(listener.number(), address); socket.is_open()) {
      if (callers.size() == kMaxCallers) callers.pop_front();
      callers.push_back(std::make_unique<TlsStream>(std::move(socket), TlsStream::Side::server, secret_));
    }
    for (std::unique_ptr<TlsStream>& caller : callers) {
      try {
        if (caller->handshake()) {
          const std::lock_guard lock(stream_mutex_);
          stream_ = std::move(caller);
          return true;
        }
        if (caller->is_closed()) caller.reset();
      } catch (const Error&) {
        caller.reset();
      }
    }
    std::erase(callers, nullptr);
  }
}

void TlsConnection::carry() {
  while (true) {
    const bool is_closing = closes_at_ != 0;  // read first, so that the queue holds all that was sent
    std::unique_lock lock(stream_mutex_);
    const bool has_more_input = read_some();
    const bool has_more_output = write_some();
    if (stream_->is_closed()) return;
    const bool is_blocked = !stream_->flush();
    const bool can_write = stream_->is_established() && !is_blocked;
    // Closing a socket with unread bytes would discard our own, so we wait for the peer to hang up in turn.
    if (is_closing && can_write && !has_more_output) ::shutdown(stream_->descriptor(), SHUT_WR);
    const bool can_go_on = has_more_input || (has_more_output && can_write);
    const pollfd watched = stream_->watch(is_blocked);
    lock.unlock();
    if (!can_go_on && !sleep({watched})) return;
  }
}

/// Returns whether anything is left to send.
bool TlsConnection::write_some() {
  for (std::size_t moved = 0; moved < kBytesPerTurn;) {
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
  for (std::size_t moved = 0; moved < kBytesPerTurn;) {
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

/// Until one of `watched` or the rank has news. False once the time to linger is up.
bool TlsConnection::sleep(std::vector<pollfd> watched) {
  const std::int64_t closes_at = closes_at_;
  const int milliseconds = closes_at == 0 ? -1 : static_cast<int>((closes_at - clock_microseconds()) / 1000);
  if (closes_at != 0 && milliseconds <= 0) return false;
  watched.push_back({wakeup_.descriptor(), POLLIN, 0});
  ::poll(watched.data(), watched.size(), milliseconds);
  if (watched.back().revents != 0) wakeup_.clear();
  return true;
}

}  // namespace cleave::transport

#pragma once

#include <memory>
#include <string>

#include <openssl/types.h>

#include "base/error.hpp"
#include "transport/byte_stream.hpp"

namespace cleave::transport {

/// TLS 1.3 with a pre-shared key and an ephemeral key exchange. There are no certificates: a peer is whoever
/// has the key. Any call but `write` and `flush` may throw an Error, after which the stream is of no use.
///
/// OpenSSL works on a BIO pair, and we move its bytes to and from the socket. So one system call carries many
/// records, a write is never left half done, and a peer that has gone raises no SIGPIPE.
class TlsStream final : public ByteStream {
 public:
  enum class Side { client, server };

  /// The handshake failed because the peer has another key.
  struct WrongKey : Error {
    WrongKey() : Error("it has another key") {}
  };

  /// The key is the SHA-256 of `secret`. The socket may still be connecting.
  TlsStream(FileDescriptor socket, Side side, std::string_view secret);
  TlsStream(TlsStream&&) = delete;  // OpenSSL's callbacks point to it

  /// Advances the handshake, and returns whether the peer has proved that it has the key. Until then nothing
  /// is written or read.
  bool handshake();
  bool is_established() const { return is_established_; }

  std::size_t write(std::span<const std::byte> bytes) override;
  bool flush() override;
  std::size_t read(std::span<std::byte> room) override;
  bool is_closed() const override { return is_closed_; }
  int descriptor() const override { return socket_.descriptor(); }

 private:
  template <typename Call>
  bool run(Call call);
  bool receive_records();
  [[noreturn]] void fail();

  SocketStream socket_;
  std::string key_;
  std::unique_ptr<SSL, void (*)(SSL*)> ssl_;
  std::unique_ptr<BIO, int (*)(BIO*)> records_;  // the socket's end of the BIO pair
  int records_under_key_ = 0;
  bool is_established_ = false;
  bool is_closed_ = false;
};

}  // namespace cleave::transport

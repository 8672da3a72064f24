#include "transport/tls.hpp"

#include <algorithm>
#include <array>

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "base/sha256.hpp"

namespace cleave::transport {
namespace {

constexpr std::size_t kBufferBytes = 256 << 10;  // in each direction
/// A full record, and a KeyUpdate before it.
constexpr std::size_t kRoomForARecord = std::size_t{2} * SSL3_RT_MAX_PACKET_SIZE;
/// AES-GCM is safe for 2^24.5 records under one key (RFC 8446, 5.5), which rows can reach within minutes.
/// OpenSSL leaves the counting to us.
constexpr int kRecordsPerKey = 1 << 16;
constexpr const char* kCipherSuite = "TLS_AES_128_GCM_SHA256";
constexpr std::array<unsigned char, 2> kCipherSuiteId = {0x13, 0x01};
constexpr std::array<unsigned char, 6> kKeyIdentity = {'c', 'l', 'e', 'a', 'v', 'e'};

void check_openssl(bool succeeded) {
  if (succeeded) return;
  const char* reason = ERR_reason_error_string(ERR_get_error());
  throw Error("OpenSSL cannot set up TLS 1.3: {}", reason != nullptr ? reason : "it gives no reason");
}

/// OpenSSL takes a pre-shared key as a session to resume, and owns that session from then on.
int make_key_session(SSL* ssl, SSL_SESSION** session) {
  const auto& key = *static_cast<const std::string*>(SSL_get_app_data(ssl));
  std::unique_ptr<SSL_SESSION, void (*)(SSL_SESSION*)> made(SSL_SESSION_new(), SSL_SESSION_free);
  const bool is_made = made &&
                       SSL_SESSION_set1_master_key(
                           made.get(), reinterpret_cast<const unsigned char*>(key.data()), key.size()) &&
                       SSL_SESSION_set_cipher(made.get(), SSL_CIPHER_find(ssl, kCipherSuiteId.data())) &&
                       SSL_SESSION_set_protocol_version(made.get(), TLS1_3_VERSION);
  *session = is_made ? made.release() : nullptr;
  return is_made ? 1 : 0;
}

using TlsContext = std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)>;

TlsContext make_tls_context() {
  TlsContext owner(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* context = owner.get();
  check_openssl(context != nullptr && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
                SSL_CTX_set_ciphersuites(context, kCipherSuite) && SSL_CTX_set_num_tickets(context, 0));
  // Only cheap groups: an unauthenticated client picks one, and ffdhe8192 would stall the front end.
  check_openssl(SSL_CTX_set1_groups_list(context, "X25519:P-256"));
  SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  // The system's openssl.cnf could allow PSK without a key exchange, which loses forward secrecy.
  SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX);
  SSL_CTX_set_psk_use_session_callback(context, [](SSL* ssl, const EVP_MD*, const unsigned char** identity,
                                                   std::size_t* length, SSL_SESSION** session) {
    *identity = kKeyIdentity.data();
    *length = kKeyIdentity.size();
    return make_key_session(ssl, session);
  });
  SSL_CTX_set_psk_find_session_callback(
      context, [](SSL* ssl, const unsigned char*, std::size_t, SSL_SESSION** session) {
        return make_key_session(ssl, session);
      });
  return owner;
}

SSL* new_connection() {
  static const TlsContext context = make_tls_context();
  return SSL_new(context.get());
}

}  // namespace

TlsStream::TlsStream(FileDescriptor socket, Side side, std::string_view secret)
    : socket_(std::move(socket)),
      key_(sha256(secret)),
      ssl_(new_connection(), SSL_free),
      records_(nullptr, BIO_free) {
  BIO* inner = nullptr;
  BIO* outer = nullptr;
  check_openssl(ssl_ && SSL_set_app_data(ssl_.get(), &key_) &&
                BIO_new_bio_pair(&inner, kBufferBytes, &outer, kBufferBytes));
  records_.reset(outer);
  SSL_set_bio(ssl_.get(), inner, inner);
  if (side == Side::server) {
    SSL_set_accept_state(ssl_.get());
  } else {
    SSL_set_connect_state(ssl_.get());
    // A server may ignore the key and show a certificate, which a client accepts by default. We trust none.
    SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER, nullptr);
  }
}

/// Retries an OpenSSL call while it wants input and the socket has some. Returns whether it succeeded.
template <typename Call>
bool TlsStream::run(Call call) {
  while (true) {
    ERR_clear_error();  // SSL_get_error reads this thread's queue
    const int result = call();
    if (result == 1) return true;
    const int error = SSL_get_error(ssl_.get(), result);
    if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_ZERO_RETURN) fail();
    if (error == SSL_ERROR_WANT_READ && receive_records()) continue;
    is_closed_ = error == SSL_ERROR_ZERO_RETURN || socket_.is_closed();
    return false;
  }
}

bool TlsStream::handshake() {
  if (is_established_) return true;
  const bool is_done = run([this] { return SSL_do_handshake(ssl_.get()); });
  flush();
  if (is_done && SSL_session_reused(ssl_.get()) != 1) throw WrongKey();
  is_established_ = is_done;
  return is_established_;
}

std::size_t TlsStream::write(std::span<const std::byte> bytes) {
  std::size_t taken = 0;
  while (is_established_ && taken < bytes.size()) {
    if (BIO_ctrl_get_write_guarantee(SSL_get_wbio(ssl_.get())) < kRoomForARecord && !flush()) break;
    if (++records_under_key_ == kRecordsPerKey) {
      SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED);
      records_under_key_ = 0;
    }
    const std::size_t size = std::min<std::size_t>(bytes.size() - taken, SSL3_RT_MAX_PLAIN_LENGTH);
    // There is room for the record, so a failure is final. Both ends then read that the other has gone.
    if (SSL_write(ssl_.get(), &bytes[taken], static_cast<int>(size)) <= 0)
      ::shutdown(descriptor(), SHUT_RDWR);
    taken += size;
  }
  return taken;
}

bool TlsStream::flush() {
  char* start = nullptr;
  while (BIO_ctrl_pending(records_.get()) > 0) {
    const std::size_t size = BIO_nread0(records_.get(), &start);
    const std::size_t sent = socket_.write(std::as_bytes(std::span(start, size)));
    if (sent == 0) return false;
    BIO_nread(records_.get(), &start, static_cast<int>(sent));
  }
  return true;
}

std::size_t TlsStream::read(std::span<std::byte> room) {
  std::size_t count = 0;
  if (handshake()) run([&] { return SSL_read_ex(ssl_.get(), room.data(), room.size(), &count); });
  return count;
}

/// OpenSSL has emptied the buffer whenever it asks for more.
bool TlsStream::receive_records() {
  char* start = nullptr;
  const std::size_t room = BIO_nwrite0(records_.get(), &start);
  const std::size_t count = socket_.read(std::as_writable_bytes(std::span(start, room)));
  if (count > 0) BIO_nwrite(records_.get(), &start, static_cast<int>(count));
  return count > 0;
}

void TlsStream::fail() {
  const unsigned long error = ERR_get_error();
  flush();  // the alert that tells the peer why
  if (!is_established_) {
    // A server that rejects the client's PSK binder sends one of two alerts, depending on OpenSSL's version.
    switch (ERR_GET_REASON(error)) {
      case SSL_R_BINDER_DOES_NOT_VERIFY:
      case SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER:
      case SSL_R_TLSV1_ALERT_DECRYPT_ERROR: throw WrongKey();
      default: break;
    }
  }
  const char* reason = ERR_reason_error_string(error);
  throw Error(
      "{} ({})",
      is_established_ ? "its TLS connection failed" : "it does not speak this release of Cleave's protocol",
      reason != nullptr ? reason : "OpenSSL gives no reason");
}

}  // namespace cleave::transport

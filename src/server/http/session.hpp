#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/server.hpp"

namespace cleave::http {

/// The HTTP state of one connection, whose requests are answered one after another. It has no socket or
/// clock.
class Session {
 public:
  /// How long a client may take over a request, and how many of its bytes earn it another second.
  static constexpr int kRequestSeconds = 60;
  static constexpr std::size_t kBytesPerExtraSecond = 16 << 10;
  /// Longer than proxies and clients keep a connection, so that they are the ones to close it.
  static constexpr int kIdleSeconds = 600;
  /// Limits on a client that does not read.
  static constexpr int kUnreadSeconds = 300;
  static constexpr std::size_t kMaxUnreadStreamBytes = std::size_t{64} << 20;

  /// `refusal` outlives the session.
  explicit Session(const Handlers::Refusal& refusal);
  ~Session();

  void receive(std::string_view bytes);
  /// Nothing until the last response is out, so that a client which never reads cannot pile them up.
  std::optional<Request> next_request();
  /// Answers the request that is arriving, and takes no more.
  void refuse(int status, const std::string& cause);

  // As in Responder.
  void send(Response response);
  void open_stream(Headers headers = {});
  void write_stream(Cord bytes);
  void close_stream();

  /// The bytes to send next. They stay in place until `sent` is called.
  std::string_view output();
  void sent(std::size_t count);

  /// Advances the timeouts.
  void pass_second();

  bool is_answering() const { return is_answering_; }
  bool has_output() const { return !sending_.empty() || !queued_.empty(); }
  bool has_sent_last_response() const { return is_closing_ && !has_output(); }
  /// The client has gone past a limit, and cannot be told so.
  bool must_disconnect() const { return must_disconnect_; }
  /// The size of the requests that are not yet answered.
  std::size_t request_bytes() const { return request_bytes_; }
  std::size_t unread_bytes() const { return sending_.size() + queued_.size(); }

 private:
  struct Parser;

  Request take_request();
  void write_head(const Response& response, std::string_view framing);
  void finish_response();

  const Handlers::Refusal& refusal_;
  std::string input_;
  std::size_t request_bytes_ = 0;
  std::unique_ptr<Parser> parser_;
  Cord queued_;
  std::string sending_;
  std::size_t sent_ = 0;  // of `sending_`
  int waited_seconds_ = 0;
  bool is_answering_ = false;
  bool keep_alive_ = false;
  bool supports_chunks_ = false;
  bool head_only_ = false;
  bool is_closing_ = false;
  bool must_disconnect_ = false;
};

}  // namespace cleave::http

#include "server/http/session.hpp"

#include <utility>

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <fmt/core.h>

#include "base/byte_size.hpp"
#include "base/strings.hpp"

// Beast only parses here. Its asynchronous reads and writes are slow to compile, and a read of our own has to
// stay pending anyway, to notice a client that leaves.
namespace cleave::http {
namespace {

namespace beast = boost::beast::http;

constexpr std::uint32_t kMaxHeaderBytes = 64 << 10;

void release(std::string& buffer) { std::string().swap(buffer); }

Request head_of(const beast::request<beast::string_body>& message) {
  const std::string target(message.target());
  Headers headers;
  for (const auto& field : message) headers.emplace_back(lowered(field.name_string()), field.value());
  return {.method = message.method() == beast::verb::head ? "GET" : std::string(message.method_string()),
          .path = target.substr(0, target.find('?')),
          .headers = std::move(headers)};
}

}  // namespace

struct Session::Parser : beast::request_parser<beast::string_body> {
  Parser() {
    eager(true);
    header_limit(kMaxHeaderBytes);
    body_limit(kMaxBodyBytes);
  }
};

Session::Session(const Handlers::Refusal& refusal) : refusal_(refusal) {}

Session::~Session() = default;

void Session::receive(std::string_view bytes) {
  if (is_closing_) return;
  if (request_bytes_ == 0 && !has_output()) waited_seconds_ = 0;
  input_ += bytes;
  request_bytes_ += bytes.size();
  if (input_.size() > kMaxHeaderBytes + kMaxBodyBytes) must_disconnect_ = true;
}

std::optional<Request> Session::next_request() {
  if (input_.empty() || is_answering_ || has_output()) return std::nullopt;
  if (!parser_) parser_ = std::make_unique<Parser>();
  const bool had_header = parser_->is_header_done();
  boost::system::error_code error;
  input_.erase(0, parser_->put(boost::asio::buffer(input_), error));
  if (error == beast::error::body_limit) {
    refuse(413, "the request's body is larger than " + format_byte_size(kMaxBodyBytes));
  } else if (error == beast::error::header_limit) {
    refuse(431, "the request's headers are larger than " + format_byte_size(kMaxHeaderBytes));
  } else if (error && error != beast::error::need_more) {
    refuse(400, "the request is not valid HTTP: " + error.message());
  } else if (parser_->is_done()) {
    return take_request();
  } else if (!had_header && parser_->is_header_done() &&
             boost::beast::iequals(parser_->get()[beast::field::expect], "100-continue")) {
    queued_ += "HTTP/1.1 100 Continue\r\n\r\n";
  }
  return std::nullopt;
}

Request Session::take_request() {
  auto message = std::exchange(parser_, nullptr)->release();
  if (input_.empty()) release(input_);
  is_answering_ = true;
  waited_seconds_ = 0;
  keep_alive_ = message.keep_alive();
  supports_chunks_ = message.version() >= 11;
  head_only_ = message.method() == beast::verb::head;
  Request request = head_of(message);
  request.body = std::move(message.body());
  return request;
}

void Session::refuse(int status, const std::string& cause) {
  const Request head = parser_ ? head_of(parser_->get()) : Request();
  parser_.reset();
  keep_alive_ = false;
  head_only_ = false;
  send(refusal_(head, status, cause));
}

void Session::send(Response response) {
  write_head(response, fmt::format("Content-Length: {}\r\n", response.body.size()));
  if (!head_only_) queued_.splice(response.body);
  finish_response();
}

void Session::open_stream(Headers headers) {
  keep_alive_ = keep_alive_ && supports_chunks_;
  // X-Accel-Buffering keeps nginx from holding the events back.
  headers.insert(headers.end(), {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}});
  write_head({.content_type = "text/event-stream", .headers = std::move(headers)},
             supports_chunks_ ? "Transfer-Encoding: chunked\r\n" : "");
}

void Session::write_stream(Cord bytes) {
  if (queued_.size() > kMaxUnreadStreamBytes) must_disconnect_ = true;
  if (bytes.empty() || must_disconnect_) return;  // an empty chunk would end the response
  if (supports_chunks_) queued_ += fmt::format("{:x}\r\n", bytes.size());
  queued_.splice(bytes);
  if (supports_chunks_) queued_ += "\r\n";
}

void Session::close_stream() {
  if (supports_chunks_) queued_ += "0\r\n\r\n";
  finish_response();
}

std::string_view Session::output() {
  if (sending_.empty() && !queued_.empty()) sending_ = queued_.pop_front();
  return std::string_view(sending_).substr(sent_);
}

void Session::sent(std::size_t count) {
  waited_seconds_ = 0;
  sent_ += count;
  if (sent_ < sending_.size()) return;
  release(sending_);
  sent_ = 0;
}

void Session::pass_second() {
  if (is_answering_ && !has_output()) return;  // the client waits for us
  ++waited_seconds_;
  int allowed = kRequestSeconds;
  if (has_output()) {
    allowed = kUnreadSeconds;
  } else if (request_bytes_ > 0) {
    const std::size_t earned = request_bytes_ / kBytesPerExtraSecond;
    if (std::cmp_greater(waited_seconds_, allowed + earned)) refuse(408, "the request arrived too slowly");
    return;
  } else if (keep_alive_) {
    allowed = kIdleSeconds;
  }
  if (waited_seconds_ > allowed) must_disconnect_ = true;
}

void Session::write_head(const Response& response, std::string_view framing) {
  queued_ += fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nConnection: {}\r\n{}", response.status,
                         std::string(beast::obsolete_reason(beast::int_to_status(response.status))),
                         response.content_type, keep_alive_ ? "keep-alive" : "close", framing);
  for (const auto& [name, value] : response.headers) queued_ += fmt::format("{}: {}\r\n", name, value);
  queued_ += "\r\n";
}

void Session::finish_response() {
  is_answering_ = false;
  if (!keep_alive_) {
    is_closing_ = true;
    release(input_);
  }
  request_bytes_ = input_.size();
}

}  // namespace cleave::http

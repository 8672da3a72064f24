#include "server/http/server.hpp"

#include <algorithm>
#include <array>
#include <future>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_set>
#include <utility>
#include <vector>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <fcntl.h>
#include <sys/resource.h>

#include "base/error.hpp"
#include "base/timing.hpp"
#include "server/http/session.hpp"

namespace cleave::http {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Tcp = asio::ip::tcp;
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<Tcp, Executor>;
using Acceptor = asio::basic_socket_acceptor<Tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

constexpr std::size_t kReadBytes = 16 << 10;
constexpr std::size_t kSmallRequestBytes = 64 << 10;  // never refused for the memory that others hold
constexpr std::size_t kBurstBytes = 2 << 20;
constexpr rlim_t kSpareDescriptors = 256;
constexpr std::chrono::milliseconds kAcceptRetryDelay{100};
constexpr std::chrono::seconds kShutdownGrace{5};
constexpr std::chrono::seconds kShutdownIdleTimeout{1};  // while no client takes anything

/// Returns how many connections fit. Some descriptors stay free, or many clients could keep a lost rank from
/// being replaced.
std::size_t make_room_for_connections(std::size_t wanted) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return wanted;
  const rlim_t needed = std::min(limit.rlim_max, wanted + (2 * kSpareDescriptors));
  const rlimit raised{.rlim_cur = std::max(limit.rlim_cur, needed), .rlim_max = limit.rlim_max};
  if (::setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  return std::min(wanted, limit.rlim_cur - std::min(limit.rlim_cur / 2, 2 * kSpareDescriptors));
}

/// Posts tasks to the I/O thread, and drops them once the server is gone, as a Responder may outlive it.
class IoQueue {
 public:
  explicit IoQueue(asio::io_context& io) : io_(&io) {}

  void post(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    if (io_ != nullptr) asio::post(*io_, std::move(task));
  }
  void close() {
    const std::lock_guard lock(mutex_);
    io_ = nullptr;
  }

 private:
  std::mutex mutex_;
  asio::io_context* io_;
};

class Connection;

/// What the connections of one server have in common.
struct ServerState {
  Handlers handlers;
  Limits limits;
  std::shared_ptr<IoQueue> io_queue;
  std::unordered_set<std::shared_ptr<Connection>> connections;
  std::size_t request_bytes = 0;
  std::size_t unread_bytes = 0;
  std::size_t peak_bytes = 0;  // since the last burst

  std::size_t held_bytes() const { return request_bytes + unread_bytes + (connections.size() * kReadBytes); }
};

class ConnectionResponder final : public Responder {
 public:
  ConnectionResponder(std::weak_ptr<Connection> connection, std::shared_ptr<IoQueue> io_queue)
      : connection_(std::move(connection)), io_queue_(std::move(io_queue)) {}

  void add_headers(Headers headers) override { headers_ = std::move(headers); }
  void send(Response response) override {
    response.headers.insert(response.headers.end(), headers_.begin(), headers_.end());
    on_session(
        [response = std::move(response)](Session& session) mutable { session.send(std::move(response)); });
  }
  void open_stream() override {
    on_session([headers = headers_](Session& session) { session.open_stream(headers); });
  }
  void write_stream(Cord bytes) override {
    on_session(
        [bytes = std::move(bytes)](Session& session) mutable { session.write_stream(std::move(bytes)); });
  }
  void close_stream() override { on_session(&Session::close_stream); }

  bool is_abandoned() const override {
    const std::lock_guard lock(mutex_);
    return abandoned_;
  }
  void when_abandoned(std::function<void()> callback) override {
    std::unique_lock lock(mutex_);
    callback_ = std::move(callback);
    if (abandoned_) notify(lock);
  }
  void abandon() {
    std::unique_lock lock(mutex_);
    abandoned_ = true;
    notify(lock);
  }

 private:
  void notify(std::unique_lock<std::mutex>& lock) {
    const auto callback = std::exchange(callback_, nullptr);
    lock.unlock();
    if (callback) callback();
  }
  void on_session(std::function<void(Session&)> action);

  std::weak_ptr<Connection> connection_;
  std::shared_ptr<IoQueue> io_queue_;
  Headers headers_;
  mutable std::mutex mutex_;
  bool abandoned_ = false;
  std::function<void()> callback_;
};

/// Moves bytes between a socket and its session. Only the I/O thread touches it.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, ServerState& server)
      : socket_(std::move(socket)), server_(server), session_(server.handlers.refuse) {}

  /// One read is always pending, to notice a client that leaves.
  void read() {
    socket_.async_read_some(asio::buffer(scratch_),
                            [self = shared_from_this()](error_code error, std::size_t count) {
                              if (error) return self->close();
                              self->receive(count);
                            });
  }

  /// Runs `action`, and does whatever the session then calls for.
  void drive(const std::function<void(Session&)>& action) {
    if (!socket_.is_open()) return;
    action(session_);
    if (session_.must_disconnect()) return close();
    if (!session_.is_answering()) responder_.reset();
    if (std::optional<Request> request = session_.next_request()) {
      responder_ = std::make_shared<ConnectionResponder>(weak_from_this(), server_.io_queue);
      server_.handlers.serve(std::move(*request), responder_);
    }
    count_bytes(std::max(session_.request_bytes(), responder_ ? 2 * kReadBytes : 0), session_.unread_bytes());
    flush();
    while (server_.unread_bytes > server_.limits.unread_bytes) {
      std::ranges::max(server_.connections, {}, &Connection::counted_unread_bytes_)->close();
    }
  }

  bool is_sending() const { return session_.has_output(); }

  void close() {
    error_code ignored;
    std::ignore = socket_.close(ignored);
    if (responder_) std::exchange(responder_, nullptr)->abandon();
    count_bytes(0, 0);
    server_.connections.erase(shared_from_this());
  }

 private:
  void receive(std::size_t count) {
    const bool is_over_limit = server_.request_bytes + count > server_.limits.request_bytes &&
                               session_.request_bytes() > kSmallRequestBytes;
    if (is_over_limit && responder_) return close();
    drive([&](Session& session) {
      session.receive({scratch_.data(), count});
      if (is_over_limit) session.refuse(503, "the server holds too many large requests; try again shortly");
    });
    read();
  }

  void count_bytes(std::size_t request_bytes, std::size_t unread_bytes) {
    server_.request_bytes += request_bytes - std::exchange(counted_request_bytes_, request_bytes);
    server_.unread_bytes += unread_bytes - std::exchange(counted_unread_bytes_, unread_bytes);
    server_.peak_bytes = std::max(server_.peak_bytes, server_.held_bytes());
  }

  void flush() {
    if (is_writing_) return;
    // Closing with input unread would reset the connection, and could cost the client our response. So we
    // only stop sending, and discard its input until it closes.
    error_code ignored;
    if (session_.has_sent_last_response()) std::ignore = socket_.shutdown(Socket::shutdown_send, ignored);
    if (!session_.has_output()) return;
    is_writing_ = true;
    socket_.async_write_some(asio::buffer(session_.output()),
                             [self = shared_from_this()](error_code error, std::size_t count) {
                               self->is_writing_ = false;
                               if (error) return self->close();
                               self->drive([count](Session& session) { session.sent(count); });
                             });
  }

  Socket socket_;
  ServerState& server_;
  Session session_;
  std::array<char, kReadBytes> scratch_{};
  std::shared_ptr<ConnectionResponder> responder_;  // set from a request's last byte to its response's
  std::size_t counted_request_bytes_ = 0;
  std::size_t counted_unread_bytes_ = 0;
  bool is_writing_ = false;
};

void ConnectionResponder::on_session(std::function<void(Session&)> action) {
  io_queue_->post([weak = connection_, action = std::move(action)] {
    if (const auto connection = weak.lock()) connection->drive(action);
  });
}

Tcp::endpoint resolve(asio::io_context& io, const std::string& host, int port) {
  if (port < 0 || port > 65535) throw Error("--port must be from 0 to 65535, but is {}", port);
  error_code error;
  const auto found = asio::ip::basic_resolver<Tcp, Executor>(io.get_executor())
                         .resolve(host, std::to_string(port), Tcp::resolver::numeric_service, error);
  if (error || found.empty()) {
    throw Error("cannot resolve the host '{}' ({}); give --host an address of this machine", host,
                error.message());
  }
  // Where a name such as localhost has both kinds of address, every client can reach the IPv4 one.
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry.endpoint();
  }
  return found.begin()->endpoint();
}

Acceptor listen_on(asio::io_context& io, const std::string& host, int port) {
  const Tcp::endpoint endpoint = resolve(io, host, port);
  try {
    Acceptor acceptor(io.get_executor(), endpoint, /*reuse_addr=*/true);
    ::fcntl(acceptor.native_handle(), F_SETFD, FD_CLOEXEC);  // before any rank starts
    acceptor.non_blocking(true);
    return acceptor;
  } catch (const boost::system::system_error& failure) {
    const error_code error = failure.code();
    const bool port_at_fault = error == asio::error::address_in_use || error == asio::error::access_denied;
    throw Error("cannot listen on {}:{} ({}); {}", host, port, error.message(),
                port_at_fault ? "choose another port with --port" : "give --host an address of this machine");
  }
}

}  // namespace

bool resolves_to_loopback(const std::string& host) {
  asio::io_context io;
  return resolve(io, host, 0).address().is_loopback();
}

class Server::Listener {
 public:
  Listener(const std::string& host, int port, Handlers handlers, const Limits& limits)
      : state_{std::move(handlers), limits, std::make_shared<IoQueue>(io_)},
        acceptor_(listen_on(io_, host, port)),
        endpoint_(acceptor_.local_endpoint()) {
    state_.limits.connections = make_room_for_connections(limits.connections);
    accept();
    await_second();
    thread_ = std::thread([this] { io_.run(); });
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): it throws only when out of memory, and then nothing can help.
  ~Listener() {
    state_.io_queue->post([this] { io_.stop(); });
    state_.io_queue->close();
    thread_.join();
    io_.restart();
    error_code ignored;
    std::ignore = acceptor_.close(ignored);
    second_timer_.cancel();
    const auto deadline = Clock::now() + kShutdownGrace;
    while (std::ranges::any_of(state_.connections, &Connection::is_sending) && Clock::now() < deadline) {
      if (io_.run_one_for(kShutdownIdleTimeout) == 0) break;
    }
    for (const auto& connection : std::exchange(state_.connections, {})) connection->close();
  }

  const Tcp::endpoint& endpoint() const { return endpoint_; }

  bool is_sending() const {
    const auto answer = std::make_shared<std::promise<bool>>();
    std::future<bool> future = answer->get_future();
    state_.io_queue->post([this, answer] {
      answer->set_value(std::ranges::any_of(state_.connections, &Connection::is_sending));
    });
    return future.get();
  }

 private:
  void accept() {
    acceptor_.async_wait(Acceptor::wait_read, [this](error_code) {
      if (!acceptor_.is_open()) return;
      // Asio's accept cannot set close-on-exec at once, so a rank that started meanwhile would keep the
      // socket.
      const int client = ::accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC);
      if (client >= 0) adopt(client);
      if (client >= 0 || errno == EAGAIN || errno == ECONNABORTED) return accept();
      // Most likely we are out of descriptors, until some client leaves.
      retry_timer_.expires_after(kAcceptRetryDelay);
      retry_timer_.async_wait([this](error_code) { accept(); });
    });
  }

  void adopt(int client) {
    Socket socket(io_.get_executor());
    error_code ignored;
    if (socket.assign(endpoint_.protocol(), client, ignored)) return static_cast<void>(::close(client));
    std::ignore = socket.set_option(Tcp::no_delay(true), ignored);
    std::ignore = socket.set_option(Socket::keep_alive(true), ignored);
    const auto connection = std::make_shared<Connection>(std::move(socket), state_);
    const std::size_t others = state_.connections.size();
    const std::size_t limit = state_.limits.connections;
    state_.connections.insert(connection);
    connection->read();
    if (others < limit) return;
    connection->drive([limit](Session& session) {
      session.refuse(503,
                     fmt::format("the server has its limit of {} connections; try again shortly", limit));
    });
    // A refused client keeps its connection while it reads why, but only so many can.
    if (others >= limit + (kSpareDescriptors / 2)) connection->close();
  }

  void await_second() {
    second_timer_.expires_after(state_.limits.second);
    second_timer_.async_wait([this](error_code) {
      if (!acceptor_.is_open()) return;
      const std::vector connections(state_.connections.begin(), state_.connections.end());
      for (const auto& connection : connections) connection->drive(&Session::pass_second);
      if (state_.peak_bytes > (2 * state_.held_bytes()) + kBurstBytes) {
        state_.peak_bytes = state_.held_bytes();
        state_.handlers.after_burst();
      }
      await_second();
    });
  }

  asio::io_context io_{1};
  ServerState state_;
  Acceptor acceptor_;
  Tcp::endpoint endpoint_;
  Timer retry_timer_{io_.get_executor()};
  Timer second_timer_{io_.get_executor()};
  std::thread thread_;
};

Server::Server(const std::string& host, int port, Handlers handlers, const Limits& limits)
    : listener_(std::make_unique<Listener>(host, port, std::move(handlers), limits)) {}

Server::~Server() = default;

bool Server::is_sending() const { return listener_->is_sending(); }

int Server::port() const { return listener_->endpoint().port(); }

std::string Server::url() const {
  const asio::ip::address address = listener_->endpoint().address();
  const bool anywhere = address.is_unspecified();
  if (address.is_v6()) return fmt::format("http://[{}]:{}", anywhere ? "::1" : address.to_string(), port());
  return fmt::format("http://{}:{}", anywhere ? "127.0.0.1" : address.to_string(), port());
}

}  // namespace cleave::http

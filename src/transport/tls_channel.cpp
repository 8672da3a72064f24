#include "transport/tls_channel.hpp"

#include <utility>

#include "transport/private_channel.hpp"
#include "transport/shared_memory.hpp"
#include "transport/tcp.hpp"
#include "transport/tls_connection.hpp"

namespace cleave::transport {
namespace {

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

}  // namespace

std::shared_ptr<Channel> TlsNetwork::accept(const std::string& ip, const LinkKey& key,
                                            std::int64_t window_bytes) {
  FileDescriptor listener = tcp::listen_on_free_port(ip);
  std::string endpoint = tcp::local_address(listener.number()).text();
  return start(std::make_shared<TlsConnection>(std::move(listener), TlsStream::Side::server, key,
                                               slot_bytes_in(window_bytes)),
               std::move(endpoint));
}

std::shared_ptr<Channel> TlsNetwork::connect(const std::string& endpoint, const LinkKey& key,
                                             std::int64_t window_bytes) {
  return start(std::make_shared<TlsConnection>(tcp::begin_connect(tcp::parse(endpoint)),
                                               TlsStream::Side::client, key, slot_bytes_in(window_bytes)),
               endpoint);
}

std::shared_ptr<Channel> TlsNetwork::start(std::shared_ptr<TlsConnection> connection, std::string endpoint) {
  threads_.remove_if([](const std::future<void>& thread) {
    return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  // The future keeps its function, which must not keep the slots.
  threads_.push_back(
      std::async(std::launch::async, [connection]() mutable { std::exchange(connection, {})->run(); }));
  return std::make_shared<TlsChannel>(std::move(connection), std::move(endpoint));
}

}  // namespace cleave::transport

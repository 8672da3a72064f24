#include "transport/ucx.hpp"

#include <algorithm>
#include <utility>

#include "transport/private_channel.hpp"
#include "transport/shared_memory.hpp"
#include "transport/ucx/worker.hpp"

namespace cleave::transport {
namespace {

class UcxChannel final : public PrivateChannel {
 public:
  UcxChannel(std::shared_ptr<UcxWorker> worker, std::shared_ptr<UcxLink> link, std::string devices)
      : PrivateChannel(link, std::move(devices)), worker_(std::move(worker)), link_(std::move(link)) {}
  ~UcxChannel() override { worker_->close(*link_); }

  std::string_view transport() const override { return "ucx"; }

  void publish(int slot, std::int64_t bytes) override {
    const std::span<std::byte> whole = outbox(slot);
    worker_->send(link_, slot, whole.first(std::clamp<std::int64_t>(bytes, 0, std::ssize(whole))));
  }

 private:
  std::shared_ptr<UcxWorker> worker_;
  std::shared_ptr<UcxLink> link_;
};

/// UCX parses an address without bounds, so we prefix its length and check that first.
std::string with_size(std::string_view address) { return fmt::format("{}:{}", address.size(), address); }

}  // namespace

UcxNetwork::UcxNetwork(const std::string& local_ip) : worker_(std::make_shared<UcxWorker>(local_ip)) {}

std::string UcxNetwork::address() const { return with_size(worker_->address()); }

std::shared_ptr<Channel> UcxNetwork::connect(const std::string& peer_address, const LinkKey& key,
                                             std::int64_t window_bytes) {
  const std::string address = peer_address.substr(peer_address.find(':') + 1);
  if (address.empty() || with_size(address) != peer_address) throw Error("a peer's UCX address is malformed");
  expect(slot_bytes_in(window_bytes) > 0, "a window with room for its slots");
  auto link = std::make_shared<UcxLink>(key, slot_bytes_in(window_bytes));
  std::string devices = worker_->open(link, address);
  return std::make_shared<UcxChannel>(worker_, std::move(link), std::move(devices));
}

}  // namespace cleave::transport

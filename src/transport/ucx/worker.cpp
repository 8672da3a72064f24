#include "transport/ucx/worker.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <set>
#include <sstream>
#include <utility>

#include <fmt/format.h>
#include <poll.h>

namespace cleave::transport {
namespace {

constexpr unsigned kMessageId = 0;
// A stopped or unreachable peer never takes the close message.
constexpr std::chrono::milliseconds kCloseTimeout{2000};

ucp_worker_h make_worker(const UcxLibrary& ucx, ucp_context_h context) {
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  ucx.check(ucx.ucp_worker_create(context, &params, &worker), "listen");
  return worker;
}

std::string address_of(const UcxLibrary& ucx, ucp_worker_h worker) {
  ucp_address_t* address = nullptr;
  std::size_t size = 0;
  ucx.check(ucx.ucp_worker_get_address(worker, &address, &size), "tell its address");
  std::string bytes(reinterpret_cast<const char*>(address), size);
  ucx.ucp_worker_release_address(worker, address);
  return bytes;
}

/// "rc_mlx5/mlx5_0:1,tcp/eth0". UCX 1.13 tells them only in a printout, with a line for each lane:
///   #    lane[0]:  1:tcp/eth0.0 md[1]  -> md[1]/tcp/sysdev[255] am am_bw#0
std::string devices_of(const UcxLibrary& ucx, ucp_ep_h endpoint) {
  std::array<char, 8192> printout{};
  if (std::FILE* file = ::fmemopen(printout.data(), printout.size() - 1, "w")) {
    ucx.ucp_ep_print_info(endpoint, file);
    static_cast<void>(std::fclose(file));
  }
  std::set<std::string> devices;
  std::istringstream words(printout.data());
  for (std::string word; words >> word;) {
    if (!word.starts_with("lane[") || !(words >> word)) continue;
    const std::size_t start = word.find(':') + 1;
    devices.insert(word.substr(start, word.rfind('.') - start));
  }
  return fmt::to_string(fmt::join(devices, ","));
}

}  // namespace

UcxWorker::UcxWorker(const std::string& local_ip)
    : context_(make_ucx_context(local_ip)),
      worker_(make_worker(ucx_, context_.get()), ucx_.ucp_worker_destroy) {
  address_ = address_of(ucx_, worker_.get());
  ucx_.check(ucx_.ucp_worker_get_efd(worker_.get(), &events_), "wait for events");
  const ucp_am_handler_param_t handler{
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                    UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
      .id = kMessageId,
      .flags = UCP_AM_FLAG_WHOLE_MSG,
      .cb =
          [](void* self, const void* header, std::size_t header_size, void* data, std::size_t size,
             const ucp_am_recv_param_t* param) {
            static_cast<UcxWorker*>(self)->on_message({static_cast<const std::byte*>(header), header_size},
                                                      {static_cast<std::byte*>(data), size},
                                                      (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0);
            return UCS_OK;
          },
      .arg = this};
  ucx_.check(ucx_.ucp_worker_set_am_recv_handler(worker_.get(), &handler), "receive messages");
  thread_ = std::thread([this] { run(); });
}

UcxWorker::~UcxWorker() {
  stopping_ = true;
  ucx_.ucp_worker_signal(worker_.get());
  thread_.join();

  // UCX aborts if a worker is destroyed in the middle of a rendezvous, so every link must get to close.
  const auto deadline = Clock::now() + 2 * kCloseTimeout;
  const auto is_in_use = [this] { return !peers_.empty() || !transfers_.empty(); };
  for (bool busy = progress(); (busy || is_in_use()) && Clock::now() < deadline; busy = progress()) {
    pollfd watched{events_, POLLIN, 0};
    if (!busy) ::poll(&watched, 1, 10);
  }
}

std::string UcxWorker::open(const std::shared_ptr<UcxLink>& link, const std::string& peer_address) {
  const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLER,
                               .address = reinterpret_cast<const ucp_address_t*>(peer_address.data()),
                               .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                               .err_handler = {[](void* self, ucp_ep_h endpoint, ucs_status_t) {
                                                 static_cast<UcxWorker*>(self)->on_failure(endpoint);
                                               },
                                               this}};
  const std::lock_guard lock(mutex_);
  if (peers_.contains(link->key())) throw Error("two links were given the same key");
  ucp_ep_h endpoint = nullptr;
  ucx_.check(ucx_.ucp_ep_create(worker_.get(), &params, &endpoint), "reach a peer");
  peers_.emplace(link->key(), Peer{link, endpoint});
  ucx_.ucp_worker_signal(worker_.get());
  return devices_of(ucx_, endpoint);
}

void UcxWorker::send(const std::shared_ptr<UcxLink>& link, int slot, std::span<std::byte> bytes) {
  {
    const std::lock_guard lock(queue_mutex_);
    unsent_.push_back({this, link, {link->key(), slot}, bytes});
  }
  // Sending on the rank's thread saves a small message the latency of waking the progress thread.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || progress()) ucx_.ucp_worker_signal(worker_.get());
}

void UcxWorker::close(const UcxLink& link) {
  const std::lock_guard lock(queue_mutex_);
  closed_.push_back(link.key());
  ucx_.ucp_worker_signal(worker_.get());
}

void UcxWorker::run() {
  while (!stopping_) {
    std::unique_lock lock(mutex_);
    if (progress()) continue;
    const bool has_deadline =
        std::ranges::any_of(peers_, [](const auto& peer) { return peer.second.closes_by.has_value(); });
    lock.unlock();
    pollfd watched{events_, POLLIN, 0};
    ::poll(&watched, 1, has_deadline ? kCloseTimeout.count() / 4 : -1);
  }
}

/// Does a bounded amount of work, and returns whether there may be more. If not, `events_` is armed.
bool UcxWorker::progress() {
  std::unique_lock lock(queue_mutex_);
  std::vector<Transfer> unsent = std::exchange(unsent_, {});
  const std::vector<LinkKey> closed = std::exchange(closed_, {});
  lock.unlock();
  for (Transfer& message : unsent) {
    const Peer& peer = peers_.at(message.header.key);
    if (!peer.link->is_lost()) start_send(peer.endpoint, std::move(message));
  }
  for (const LinkKey& key : closed) peers_.at(key).closes_by = Clock::now() + kCloseTimeout;

  retire_closed_links();
  return ucx_.ucp_worker_progress(worker_.get()) != 0 || ucx_.ucp_worker_arm(worker_.get()) == UCS_ERR_BUSY;
}

void UcxWorker::start_send(ucp_ep_h endpoint, Transfer message) {
  Transfer& transfer = transfers_.emplace_back(std::move(message));
  const auto on_sent = [](void* request, ucs_status_t status, void* sent) {
    static_cast<Transfer*>(sent)->finish(status, request);
  };
  const ucp_request_param_t params{
      .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_FLAGS,
      // A rendezvous completes only once the peer has seen the message.
      .flags = transfer.header.slot == kCloseMessage ? std::uint32_t{UCP_AM_SEND_FLAG_RNDV} : 0,
      .cb = {.send = on_sent},
      .user_data = &transfer};
  ucs_status_ptr_t outcome = ucx_.ucp_am_send_nbx(endpoint, kMessageId, &transfer.header, sizeof(Header),
                                                  transfer.bytes.data(), transfer.bytes.size(), &params);
  if (!UCS_PTR_IS_PTR(outcome)) transfer.finish(UCS_PTR_STATUS(outcome));
}

/// In a rendezvous, which large messages use, the payload is still with the sender and `data` describes it.
void UcxWorker::on_message(std::span<const std::byte> header_bytes, std::span<std::byte> data,
                           bool is_rendezvous) {
  Header header{};
  if (header_bytes.size() != sizeof header) return;
  std::memcpy(&header, header_bytes.data(), sizeof header);
  const auto peer = peers_.find(header.key);
  if (peer == peers_.end()) return;
  UcxLink& link = *peer->second.link;
  if (header.slot == kCloseMessage) link.announce_loss();
  if (header.slot < 0 || header.slot >= Channel::kSlots || data.size() > link.inbox(header.slot).size())
    return;

  const std::span<std::byte> inbox = link.inbox(header.slot).first(data.size());
  if (!is_rendezvous) {
    std::ranges::copy(data, inbox.begin());
    link.announce_arrival(header.slot, std::ssize(inbox));
    return;
  }
  start_receive(data.data(), {this, peer->second.link, header, inbox, true});
}

void UcxWorker::start_receive(void* rendezvous, Transfer message) {
  Transfer& transfer = transfers_.emplace_back(std::move(message));
  const auto on_received = [](void* request, ucs_status_t status, std::size_t, void* received) {
    static_cast<Transfer*>(received)->finish(status, request);
  };
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                   .cb = {.recv_am = on_received},
                                   .user_data = &transfer};
  ucs_status_ptr_t outcome = ucx_.ucp_am_recv_data_nbx(worker_.get(), rendezvous, transfer.bytes.data(),
                                                       transfer.bytes.size(), &params);
  // If UCX returned a request, the callback finishes the transfer, and may have destroyed it already.
  if (!UCS_PTR_IS_PTR(outcome)) transfer.finish(UCS_PTR_STATUS(outcome));
}

void UcxWorker::on_failure(ucp_ep_h endpoint) {
  for (const auto& [key, peer] : peers_) {
    if (peer.endpoint == endpoint) peer.link->announce_loss();
  }
}

void UcxWorker::Transfer::finish(ucs_status_t status, void* request) {
  if (status != UCS_OK || header.slot == kCloseMessage) {
    link->announce_loss();
  } else if (is_incoming) {
    link->announce_arrival(header.slot, std::ssize(bytes));
  }
  if (request != nullptr) worker->ucx_.ucp_request_free(request);
  worker->transfers_.remove_if([this](const Transfer& other) { return &other == this; });
}

/// Closing an endpoint neither tells the peer nor waits for it, so a close message follows the last data.
void UcxWorker::retire_closed_links() {
  for (const auto& [key, peer] : peers_) {
    if (!peer.closes_by || peer.link->is_lost()) continue;
    if (Clock::now() > *peer.closes_by) {
      peer.link->announce_loss();
    } else if (std::ranges::count(transfers_, peer.link, &Transfer::link) == 0) {
      start_send(peer.endpoint, {this, peer.link, {key, kCloseMessage}});
    }
  }
  std::erase_if(peers_, [&](const auto& entry) {
    const Peer& peer = entry.second;
    if (!peer.closes_by || !peer.link->is_lost()) return false;
    const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_EP_CLOSE_FLAG_FORCE};
    ucs_status_ptr_t request = ucx_.ucp_ep_close_nbx(peer.endpoint, &params);
    if (UCS_PTR_IS_PTR(request)) ucx_.ucp_request_free(request);
    return true;
  });
}

}  // namespace cleave::transport

#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/timing.hpp"
#include "transport/private_slots.hpp"
#include "transport/ucx/library.hpp"

namespace cleave::transport {

/// One link's slots, and the key that tags its messages.
class UcxLink : public PrivateSlots {
 public:
  UcxLink(const LinkKey& key, std::int64_t slot_bytes) : PrivateSlots(slot_bytes), key_(key) {}
  const LinkKey& key() const { return key_; }

 private:
  LinkKey key_;
};

/// The UCX worker that all of a process's links share, as active messages. UCX moves bytes only while it is
/// being called, so a progress thread calls it on every network event, and transfers overlap with compute.
class UcxWorker {
 public:
  explicit UcxWorker(const std::string& local_ip);
  /// Waits briefly for the links to close.
  ~UcxWorker();

  const std::string& address() const { return address_; }
  /// Returns the devices that UCX has chosen for the link.
  std::string open(const std::shared_ptr<UcxLink>& link, const std::string& peer_address);
  void send(const std::shared_ptr<UcxLink>& link, int slot, std::span<std::byte> bytes);
  /// Closes gracefully: a reachable peer gets what was sent so far, and then sees the link as lost.
  void close(const UcxLink& link);

 private:
  /// Goes before each message.
  struct Header {
    LinkKey key;
    std::int32_t slot;
  };
  static constexpr int kCloseMessage = -1;  // in place of a slot

  /// A message on its way out or in. It keeps alive what UCX reads or writes.
  struct Transfer {
    UcxWorker* worker;
    std::shared_ptr<UcxLink> link;
    Header header;
    std::span<std::byte> bytes;
    bool is_incoming = false;

    /// Handles its completion: destroys it, and frees UCX's `request` if there is one.
    void finish(ucs_status_t status, void* request = nullptr);
  };

  struct Peer {
    std::shared_ptr<UcxLink> link;
    ucp_ep_h endpoint;
    std::optional<Clock::time_point> closes_by;
  };

  void run();
  bool progress();
  void start_send(ucp_ep_h endpoint, Transfer message);
  void on_message(std::span<const std::byte> header, std::span<std::byte> data, bool is_rendezvous);
  void start_receive(void* rendezvous, Transfer message);
  void on_failure(ucp_ep_h endpoint);
  void retire_closed_links();

  UcxContext context_;
  const UcxLibrary& ucx_ = UcxLibrary::get();
  std::string address_;
  int events_ = -1;  // UCX's descriptor

  std::mutex queue_mutex_;  // only ever held briefly, so that the rank never waits for a transfer
  std::vector<Transfer> unsent_;
  std::vector<LinkKey> closed_;

  std::mutex mutex_;  // held around every use of UCX, and so in its callbacks
  std::map<LinkKey, Peer> peers_;
  std::list<Transfer> transfers_;
  std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> worker_;

  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace cleave::transport

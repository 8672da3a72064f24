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
#include "transport/ucx_context.hpp"

namespace cleave::transport {

class UcxLink : public PrivateSlots {
 public:
  UcxLink(const LinkKey& key, std::int64_t slot_bytes) : PrivateSlots(slot_bytes), key_(key) {}
  const LinkKey& key() const { return key_; }

 private:
  LinkKey key_;
};

/// Carries the messages of a process's links. UCX moves bytes only while it is being called, so a thread of
/// ours calls it whenever the network has news, and transfers go on while the rank computes.
class UcxWorker {
 public:
  explicit UcxWorker(const std::string& local_ip);
  /// Gives the last messages a moment to leave.
  ~UcxWorker();

  const std::string& address() const { return address_; }
  /// Returns the devices that UCX has chosen for the link.
  std::string open(const std::shared_ptr<UcxLink>& link, const std::string& peer_address);
  void send(const std::shared_ptr<UcxLink>& link, int slot, std::span<std::byte> bytes);
  /// The peer gets what was sent so far, and then sees the link as lost, if it can be reached soon enough.
  void close(const UcxLink& link);

 private:
  /// Goes before each message.
  struct Header {
    LinkKey key;
    std::int32_t slot;
  };
  static constexpr int kFarewell = -1;  // in place of a slot

  /// A message on its way out or in. It keeps alive what UCX reads or writes.
  struct Transfer {
    UcxWorker* worker;
    std::shared_ptr<UcxLink> link;
    Header header;
    std::span<std::byte> bytes;
    bool is_incoming = false;

    /// Destroys it, and frees UCX's `request` if there is one.
    void finish(ucs_status_t status, void* request = nullptr);
  };

  struct Peer {
    std::shared_ptr<UcxLink> link;
    ucp_ep_h endpoint;
    std::optional<Clock::time_point> closes_by;
  };

  void run();
  bool advance();
  void start_send(ucp_ep_h endpoint, Transfer message);
  void on_message(std::span<const std::byte> header, std::span<std::byte> data, bool is_remote);
  void start_receive(void* description, Transfer message);
  void on_failure(ucp_ep_h endpoint);
  void retire_closed_links();

  UcxContext context_;
  const UcxLibrary& ucx_ = UcxLibrary::get();
  std::string address_;
  int events_ = -1;  // UCX's descriptor

  std::mutex orders_mutex_;  // only ever held briefly, so that the rank never waits for a transfer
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

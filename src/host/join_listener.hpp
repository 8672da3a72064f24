#pragma once

#include <atomic>
#include <future>
#include <list>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/timing.hpp"
#include "base/wakeup.hpp"
#include "host/weights/weight_server.hpp"
#include "planning/cluster_plan.hpp"

namespace cleave::host {

/// Accepts joining hosts, and takes each through the handshake, the welcome, its offer and a check of its
/// model. One that asks for weights goes to the WeightServer. A peer that misbehaves or times out loses its
/// own connection, and affects nothing else.
class JoinListener {
 public:
  /// A peer that knows the token, and has offered ranks.
  struct Candidate {
    std::unique_ptr<HostLink> link;
    protocol::Offer offer;
    std::string mismatch;  // empty if it has our model
  };

  explicit JoinListener(const planning::ClusterOptions& options);

  transport::tcp::Address address() const { return transport::tcp::local_address(listener_.number()); }
  /// The front end's checkpoint, or null if its files have changed since the start.
  const checkpoint::Checkpoint* own_copy() const { return weights_.own_copy(); }
  void add_watches(std::vector<pollfd>& watched) const;
  /// Advances every pending connection without blocking, and returns those that are complete.
  std::vector<Candidate> tick();

 private:
  struct PendingConnection {
    std::unique_ptr<HostLink> link;  // null once refused or handed over
    std::string ip;
    Clock::time_point accepted_at = Clock::now();
    bool is_authenticated = false;
    bool is_logged = false;
    protocol::Offer offer;
    std::atomic<bool> is_checked = false;
    std::future<std::string> mismatch;  // declared last, as its thread uses the other fields

    bool has_offered() const { return mismatch.valid(); }
  };

  void accept_one();
  void advance(PendingConnection& peer);
  std::string check_model(PendingConnection& peer) const;
  void refuse(PendingConnection& peer, std::string_view cause);

  protocol::Welcome welcome_;
  WeightServer weights_;
  double startup_timeout_seconds_;
  std::string token_;
  FileDescriptor listener_;
  Wakeup check_done_;
  std::list<PendingConnection> pending_;
  std::set<std::string> warnings_;
  Clock::time_point warnings_since_ = Clock::now();
};

}  // namespace cleave::host

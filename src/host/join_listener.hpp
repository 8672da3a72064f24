#pragma once

#include <future>
#include <list>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/timing.hpp"
#include "base/wakeup.hpp"
#include "host/host_link.hpp"
#include "planning/cluster_plan.hpp"

namespace cleave::host {

/// The front end's listener, and the peers that have not joined. Whatever one of them does costs only itself
/// its connection, and a stranger gets a few seconds for a TLS handshake.
class JoinListener {
 public:
  /// A peer that knows the token, and has offered ranks.
  struct Applicant {
    std::unique_ptr<HostLink> link;
    protocol::Offer offer;
    std::string objection;  // empty if it has our model
  };

  explicit JoinListener(const planning::ClusterOptions& options);

  transport::tcp::Address address() const { return transport::tcp::local_address(listener_.number()); }
  /// The front end's copy of the weights, for as long as that is what it started with. Otherwise null.
  const checkpoint::Checkpoint* own_copy() const;
  void add_watches(std::vector<pollfd>& watched) const;
  /// Never waits.
  std::vector<Applicant> step();

 private:
  struct Visitor {
    std::unique_ptr<HostLink> link;
    std::string ip;
    Clock::time_point arrival = Clock::now();
    bool is_trusted = false;
    std::optional<protocol::Offer> offer;
    std::future<void> checker;
    std::future<std::string> objection;
  };

  void let_in();
  void hear(Visitor& visitor) const;
  void check_model(Visitor& visitor, const protocol::Fingerprint& fingerprint) const;
  void turn_away(Visitor& visitor, std::string_view cause);

  protocol::Welcome welcome_;
  std::unique_ptr<const checkpoint::Checkpoint> checkpoint_;
  double startup_timeout_seconds_;
  std::string token_;
  FileDescriptor listener_;
  Wakeup checked_;
  std::list<Visitor> visitors_;
  std::set<std::string> warnings_;
  Clock::time_point warnings_since_ = Clock::now();
};

}  // namespace cleave::host

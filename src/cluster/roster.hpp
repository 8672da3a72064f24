#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cluster/cluster_plan.hpp"
#include "cluster/engine.hpp"
#include "ranks/host_protocol.hpp"

namespace cleave {

/// A host is one command with its ranks. A machine may run several.
using HostId = int;
constexpr HostId kOwnHost = 0;  // the front end's

struct Host : protocol::HostFacts {
  /// The first host that it can share memory with, which may be itself.
  std::optional<HostId> machine;
};

/// A rank's place in the layout, and what is known of its occupant.
struct Seat {
  protocol::Role role = protocol::Role::ffn;
  int index = 0;
  std::optional<HostId> host;
  std::int64_t expert_bytes = 0;
  std::optional<protocol::Whereabouts> whereabouts;
  bool has_loaded = false;
  std::optional<protocol::Ready> ready;
  double silent_seconds = 0;

  bool is_ffn() const { return role == protocol::Role::ffn; }
};

/// Which host has which rank, and how far each has come.
struct Roster {
  /// Seats the front end's own ranks.
  Roster(const ClusterPlan& plan, const protocol::HostFacts& own_host);

  /// Gives `ranks` vacant seats to a new host, or all for 0. Throws if it cannot.
  HostId admit(const protocol::HostFacts& host, protocol::Role role, int ranks);
  void release(HostId host);

  bool is_full() const;
  bool is_ready() const;
  protocol::RankId leader_of(int replica) const { return ffn_ranks + replica * shards; }
  const Host& host_of(const Seat& seat) const { return hosts.at(seat.host.value_or(kOwnHost)); }

  /// "ffn rank 2", and where it is if that is elsewhere.
  std::string name_of(const Seat& seat) const;
  /// "node7 (10.0.0.7)".
  std::string name_of(HostId host) const;
  /// "ffn ranks 0-3, 6".
  std::string ranks_of(HostId host) const;
  /// "ffn rank 1 to join", or "attention ranks 0-1 to load".
  std::string awaited() const;
  std::vector<RankStatus> statuses() const;

  int ffn_ranks;
  int shards;
  std::map<HostId, Host> hosts;
  std::vector<Seat> seats;  // by RankId

 private:
  void fill(HostId host, protocol::Role role, int ranks);
};

}  // namespace cleave

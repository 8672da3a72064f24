#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "protocol/host_messages.hpp"

// The records that Membership keeps. Times are seconds on the coordinator's clock.
namespace cleave::control {

using protocol::Role;

/// A host is one `cleave serve` with its ranks. A machine may run several. One that rejoins is a new host.
using HostId = int;
constexpr HostId kOwnHost = 0;  // the front end's

struct Host : protocol::HostFacts {
  /// The same for all hosts that can share memory. Unknown until it has answered its Probe.
  std::optional<HostId> machine;
  std::vector<HostId> probed;  // the hosts whose probe sockets are in that Probe
  std::string front_end_ip;    // at which it reached us
  double joined_at = 0;
  double heard_at = 0;
  double echoed_at = 0;             // when we sent the last heartbeat that it returned
  std::optional<double> leaves_by;  // the end of its grace period, if it is draining

  /// True for no instruction set too.
  bool can_run(const std::string& isa) const {
    return isa.empty() || std::ranges::count(instruction_sets, isa) > 0;
  }
};

///   absent --spawned--> starting --announced--> loading --verified--> loaded
///      ^                    |                      |                    |
///      +--exited-- stopping <-------killed---------+--------------------+
enum class RankState { absent, starting, loading, loaded, stopping };

enum class RankEvent {
  spawned,    // its host has been told to start it
  announced,  // it has sent its Endpoints
  verified,   // it has loaded, and its weights are the cluster's
  killed,     // its host has been told to kill it
  exited,     // its process is gone
  host_lost,  // from any state: it is no longer ours, even if it lives
};

/// The state machine of a rank's process. Nothing if `event` cannot happen in `state`.
constexpr std::optional<RankState> next_state(RankState state, RankEvent event) {
  using enum RankState;
  const bool is_running = state != absent && state != stopping;
  const auto only_if = [](bool is_legal, RankState next) {
    return is_legal ? std::optional(next) : std::nullopt;
  };
  switch (event) {
    case RankEvent::spawned: return only_if(state == absent, starting);
    // A rank announces itself again when it begins to listen on UCX.
    case RankEvent::announced: return only_if(is_running, state == starting ? loading : state);
    case RankEvent::verified: return only_if(state == loading, loaded);
    case RankEvent::killed: return only_if(is_running, stopping);
    case RankEvent::exited: return only_if(state == stopping, absent);
    case RankEvent::host_lost: return absent;
  }
  return std::nullopt;
}

/// The process that fills a slot. A restart begins a new one.
struct RankProcess {
  RankState state = RankState::absent;
  double entered_at = 0;  // when it was spawned, or once it is stopping, killed
  protocol::Endpoints endpoints;
  protocol::Loaded loaded;
  double silent_seconds = 0;
  double answered_at = 0;              // the time of the last Poll that it answered with a Status
  std::optional<double> connected_at;  // when it first had all its links
  std::optional<double> leaves_at;     // after a SIGTERM
  bool has_served = false;             // it has finished a step, or run experts
  // Of its role's placement: the last that it was sent, and the last that it has carried out.
  int sent_version = 0;
  int placed_version = 0;
  protocol::Unsaved unsaved;
  std::string kill_cause;
};

/// Exponential backoff for the restarts of one rank, and the count that --max-restarts limits.
class RestartBackoff {
 public:
  /// `has_served` if it got any work done.
  void record_loss(double now, double seconds_in_service, bool has_served) {
    constexpr double kLongLifeSeconds = 10;
    constexpr double kFirstBackoffSeconds = 0.1;
    constexpr double kMaxBackoffSeconds = 5;
    const bool was_long_lived = seconds_in_service >= kLongLifeSeconds;
    short_lives_ = was_long_lived ? 1 : short_lives_ + 1;
    crashes_ = was_long_lived || has_served ? 1 : crashes_ + 1;
    const double backoff =
        short_lives_ == 1 ? 0 : std::ldexp(kFirstBackoffSeconds, std::min(short_lives_, 64) - 2);
    due_at_ = now + std::min(backoff, kMaxBackoffSeconds);
  }

  /// The losses so far have been traced to a request.
  void reset_backoff() { crashes_ = 0; }

  double due_at() const { return due_at_; }
  bool exceeds(int max_restarts) const { return crashes_ > max_restarts; }

 private:
  int short_lives_ = 0;
  int crashes_ = 0;  // in a row, with no work done in between
  double due_at_ = 0;
};

/// A rank's place in the layout, which outlasts its processes and its hosts.
struct RankSlot {
  protocol::RankId id = 0;
  Role role = Role::ffn;
  int index = 0;          // among its role; a replica's ranks are consecutive
  int shard = 0;          // of an attention rank; shard 0 leads its replica
  int partition = 0;      // of an FFN rank
  bool is_added = false;  // beyond --ffn-ranks, so the start does not wait for it
  std::optional<HostId> host;
  std::optional<int> gpu;           // among its host's
  std::string instruction_set;      // of an attention rank on a CPU, once deployed
  std::int64_t resident_bytes = 0;  // of an attention rank's GPU, for resident experts

  RankProcess process;
  // A replica uses its leader's.
  RestartBackoff restarts;
  std::optional<HostId> last_crashed_host;

  bool is_given_up = false;
  bool awaits_share = false;           // it has joined with an empty partition
  bool takes_no_experts = false;       // since a move to it has failed
  std::int64_t most_expert_bytes = 0;  // that it has had on this host
  int starts = 0;
  std::string last_loss;  // why its last process ended
  Activity activity;

  bool is_ffn() const { return role == Role::ffn; }
  bool is_leader() const { return !is_ffn() && shard == 0; }
  bool is_loaded() const { return process.state == RankState::loaded; }
  bool is_running() const { return next_state(process.state, RankEvent::killed).has_value(); }
};

using SlotFilter = std::function<bool(const RankSlot&)>;
inline bool any_slot(const RankSlot& /*slot*/) { return true; }

}  // namespace cleave::control

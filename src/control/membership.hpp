#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "control/restart_backoff.hpp"
#include "planning/cluster_plan.hpp"
#include "protocol/host_messages.hpp"

namespace cleave::control {

/// A host is one command with its ranks. A machine may run several. One that joins again is a new host.
using HostId = int;
constexpr HostId kOwnHost = 0;  // the front end's

struct Host : protocol::HostFacts {
  /// The same for all hosts that can share memory. Unknown until it has answered the survey.
  std::optional<HostId> machine;
  std::vector<HostId> probed;
  std::string front_end_ip;  // at which it reached us
  double heard_at = 0;
  double echoed_at = 0;  // when the last heartbeat that it returned was sent
  std::optional<double> leaves_by;

  /// True for no set too.
  bool can_run(const std::string& set) const {
    return set.empty() || std::ranges::count(instruction_sets, set) > 0;
  }
};

/// The process in a slot.
struct RankProcess {
  enum class Life { absent, starting, loading, loaded, ending };

  Life life = Life::absent;
  protocol::Endpoints endpoints;
  protocol::Loaded loaded;
  std::string asked_ucx_ip;
  double started_at = 0;
  double silent_seconds = 0;
  double answered_at = 0;              // the time of the last Poll that had a Status
  std::optional<double> connected_at;  // when it first had all its links
  std::optional<double> leaves_at;
  bool has_served = false;  // it has finished a step, or answered rows
  double retired_at = 0;
  std::string cause_of_end;
};
using Life = RankProcess::Life;

/// A rank's place in the layout.
struct RankSlot {
  protocol::RankId id = 0;
  protocol::Role role = protocol::Role::ffn;
  int index = 0;          // among its role; a replica's ranks are neighbours
  int part = 0;           // as in an Assignment
  bool is_added = false;  // beyond --ffn-ranks, and so not missed
  std::optional<HostId> host;
  std::optional<int> gpu;           // among its host's
  std::string instruction_set;      // of a planned slot on a CPU, once the first hosts have gathered
  std::int64_t resident_bytes = 0;  // of an attention rank's GPU, for resident experts
  RankProcess process;
  RestartBackoff restarts;  // a replica's are those of its first rank
  bool is_given_up = false;
  int starts = 0;
  std::string last_loss;
  Activity activity;

  bool is_ffn() const { return role == protocol::Role::ffn; }
  bool is_loaded() const { return process.life == RankProcess::Life::loaded; }
  bool is_running() const {
    return process.life != RankProcess::Life::absent && process.life != RankProcess::Life::ending;
  }
};

using SlotFilter = std::function<bool(const RankSlot&)>;

/// Which host has which rank, and how far each has come.
class Membership {
 public:
  /// Seats the front end's own ranks.
  Membership(const planning::ClusterPlan& plan, const protocol::HostFacts& own_host);

  /// Fills vacancies with a new host's ranks. Once there are none, FFN ranks get new slots. Throws, and
  /// changes nothing, if there is no room.
  void admit(HostId id, const protocol::Offer& offer);
  void release(HostId host);

  int vacancies(protocol::Role role) const;
  /// Every planned slot has a host.
  bool is_full() const;
  bool has_slots(HostId host) const;
  int replicas() const { return plan_.replicas; }
  int replica_of(const RankSlot& slot) const { return slot.index / shards(); }
  bool needs_link(const RankSlot& first, const RankSlot& second) const;
  /// The slots that start and end together: a replica's, or one FFN rank's.
  std::span<RankSlot> team_of(const RankSlot& slot);
  std::span<const RankSlot> replica(int index) const {
    return std::span(slots).subspan(plan_.settings.ffn_ranks + index * shards(), shards());
  }
  const Host& host_of(const RankSlot& slot) const { return hosts.at(slot.host.value_or(kOwnHost)); }
  /// Nothing while the slot is vacant, or its host has not answered the survey.
  std::optional<HostId> machine_of(const RankSlot& slot) const {
    return slot.host ? host_of(slot).machine : std::nullopt;
  }
  const std::string& instruction_set_of(const RankSlot& slot) const {
    return slots[slot.is_ffn() ? slot.part : slot.id].instruction_set;
  }
  /// The `--expert-memory` that holds on a host, or 0.
  std::int64_t expert_limit(const protocol::HostFacts& host) const {
    return host.expert_memory_bytes > 0 ? host.expert_memory_bytes : plan_.expert_memory_bytes;
  }
  /// The experts that no FFN rank which passes the test has.
  int unheld_experts(const SlotFilter& counts) const;

  /// "ffn rank 2", and where it is if that is elsewhere.
  std::string name_of(const RankSlot& slot) const;
  /// "node7 (10.0.0.7)".
  std::string name_of(HostId host) const;
  /// "attention rank 1 and ffn ranks 0-3, 6".
  std::string name_those(const SlotFilter& is_meant) const;
  std::string ranks_of(HostId host) const;

  std::map<HostId, Host> hosts;
  std::vector<RankSlot> slots;  // by RankId
  // Empty until the experts have been shared out.
  std::vector<std::int64_t> part_bytes;
  std::map<std::vector<int>, int> holder_sets;

 private:
  int shards() const { return plan_.settings.tensor_parallel_size; }
  void fill(HostId host, protocol::Role role, int ranks);
  void assign_ffn_ranks(HostId host, const protocol::Offer& offer);
  int choose_part(const Host& host) const;
  void assign_ffn_rank(HostId host, int part);

  const planning::ClusterPlan& plan_;
};

const char* word_for(protocol::Role role);

}  // namespace cleave::control

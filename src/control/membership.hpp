#pragma once

#include <map>
#include <span>

#include "control/rank_slot.hpp"
#include "planning/cluster_plan.hpp"

namespace cleave::control {

using planning::ClusterPlan;
using protocol::Settings;

/// Which host has which rank, and the state of each rank's process. It alone changes those records, and only
/// `transition` changes a state. It decides nothing about time: its callers pass `now`.
class Membership {
 public:
  /// Gives the front end's own host its ranks.
  Membership(const ClusterPlan& plan, const protocol::HostFacts& own_host);

  // Hosts.

  /// Fills vacant slots with a new host's ranks. Once there are none, FFN ranks get added slots, each with
  /// a copy of a partition or with a new and empty one. Throws, and fills nothing, if there is no room.
  void admit(HostId id, Host host, const protocol::Offer& offer);
  void set_machine(HostId id, HostId machine) { hosts_.at(id).machine = machine; }
  void set_own_ip(std::string ip) { hosts_.at(kOwnHost).ip = std::move(ip); }
  void release(HostId id, const std::string& cause);
  /// A rank's silence counts only while its host is heard, so a cut cable is not taken for a stuck rank.
  void record_host_message(HostId id, double now);
  void record_echo(HostId id, double sent_at);
  void begin_drain(HostId id, double deadline);
  void extend_drain(HostId id, double deadline) { hosts_.at(id).leaves_by = deadline; }

  // What deployment has decided.

  /// An empty one undoes it.
  void set_placement(placement::Placement placement);
  void forget_former_placement() { former_placement_.reset(); }
  void set_gpu(protocol::RankId id, int gpu) { slots_[id].gpu = gpu; }
  void set_instruction_set(protocol::RankId id, std::string isa) {
    (slots_[id].is_ffn() ? partitions_[slots_[id].partition].instruction_set : slots_[id].instruction_set) =
        std::move(isa);
  }
  void set_resident_bytes(protocol::RankId id, std::int64_t bytes) { slots_[id].resident_bytes = bytes; }

  // A move of experts. See ExpertMover.

  /// The FFN ranks are to hold the experts that are routed to them, those of `other`, and no more.
  void hold_also(const placement::Placement& other);
  void route_by(placement::Placement placement);
  void end_wait_for_share(protocol::RankId id) { slots_[id].awaits_share = false; }
  void exclude_from_moves(protocol::RankId id) { slots_[id].takes_no_experts = true; }
  void record_placement_sent(protocol::RankId id) {
    slots_[id].process.sent_version = placement_for(slots_[id]).version();
  }
  void record_placed(protocol::RankId id, int version) { slots_[id].process.placed_version = version; }

  // A rank's events. Each throws if the rank's state does not allow it.

  void on_spawned(protocol::RankId id, double now);
  void on_announced(protocol::RankId id, protocol::Endpoints endpoints);
  void on_verified(protocol::RankId id, protocol::Loaded loaded);
  void on_killed(protocol::RankId id, std::string cause, double now);
  void on_exited(protocol::RankId id, const std::string& how);

  // What else is known of a rank.

  void record_report(protocol::RankId id, const protocol::Report& report, double now);
  void record_connected(protocol::RankId id, double now) { slots_[id].process.connected_at = now; }
  /// Counts a crash toward the backoff and the --max-restarts of the rank's restart group.
  void record_crash(protocol::RankId id, double now);
  /// For when the crashes so far have been traced to a request.
  void reset_backoffs();
  /// Opens a restart group's slots for another host: those on the host whose rank crashed last.
  void give_up(const RankSlot& first);

  // Queries.

  const std::map<HostId, Host>& hosts() const { return hosts_; }
  std::span<const RankSlot> slots() const { return slots_; }  // by RankId
  int vacancies(Role role) const;
  /// Whether the vacancies can take all the ranks of an offer, from the shard that it asks for.
  bool has_room_for(const protocol::Offer& offer) const;
  /// Whether every planned slot has a host.
  bool is_full() const { return vacancies(Role::ffn) + vacancies(Role::attention) == 0; }
  bool has_slots(HostId host) const { return std::ranges::count(slots_, host, &RankSlot::host) > 0; }
  int replicas() const { return plan_.replicas; }
  int replica_of(const RankSlot& slot) const { return slot.index / shards(); }
  std::span<const RankSlot> replica(int index) const {
    return slots().subspan(plan_.settings.ffn_ranks + index * shards(), shards());
  }
  /// The slots that start and stop together: a replica's, or one FFN rank's.
  std::span<const RankSlot> restart_group(const RankSlot& slot) const {
    return slot.is_ffn() ? slots().subspan(slot.id, 1) : replica(replica_of(slot));
  }
  /// Whether the ranks of a slot's replica are on more than one machine.
  bool spans_machines(const RankSlot& slot) const;
  /// The shards of an attention rank's replica that are on an FFN rank's machine.
  std::vector<int> shards_beside(const RankSlot& ffn, const RankSlot& attention) const;
  bool needs_link(const RankSlot& first, const RankSlot& second) const;
  const Host& host_of(const RankSlot& slot) const { return hosts_.at(slot.host.value_or(kOwnHost)); }
  /// Nothing while the slot is vacant, or its host has not answered its Probe.
  std::optional<HostId> machine_of(const RankSlot& slot) const {
    return slot.host ? host_of(slot).machine : std::nullopt;
  }
  const std::string& instruction_set_of(int partition) const {
    return partitions_[partition].instruction_set;
  }
  const std::string& instruction_set_of(const RankSlot& slot) const {
    return slot.is_ffn() ? instruction_set_of(slot.partition) : slot.instruction_set;
  }
  /// The `--expert-memory` that holds on a host, or 0.
  std::int64_t expert_limit(const protocol::HostFacts& host) const {
    return host.expert_memory_bytes > 0 ? host.expert_memory_bytes : plan_.expert_memory_bytes;
  }
  bool has_placement() const { return placement_.layers() > 0; }
  /// The one that attention ranks route by.
  const placement::Placement& placement() const { return placement_; }
  /// While experts move, FFN ranks hold more than is routed to them.
  const placement::Placement& placement_for(const RankSlot& slot) const {
    return slot.is_ffn() ? held_ : placement_;
  }
  /// What hosts still hold after the moves of an earlier front end, if that suits this one.
  const std::optional<placement::Placement>& former_placement() const { return former_placement_; }
  /// Whether there is one, and all its experts and every attention rank have a host.
  bool can_resume() const;
  int partitions() const { return static_cast<int>(partitions_.size()); }
  /// Of the experts that are routed to it. 0 until there is a placement.
  std::int64_t partition_bytes(int partition) const { return partitions_[partition].bytes; }
  std::int64_t held_bytes(int partition) const { return partitions_[partition].held_bytes; }
  /// The FFN slots that have a host and this partition.
  std::vector<const RankSlot*> ranks_with(int partition) const;
  /// Whether experts can move: FFN ranks on GPUs cannot load while they serve.
  bool can_move_experts() const { return has_placement() && !plan_.is_on_gpu(Role::ffn); }
  /// False for a further copy of a partition, and for an empty one that was added or vacated.
  bool is_needed_to_start(const RankSlot& slot) const;
  /// Whether a slot lacks a host, and is missed. One that has handed over its experts is not.
  bool is_awaited(const RankSlot& slot) const;
  /// How many experts are on no FFN rank that passes `filter`.
  int unheld_experts(const SlotFilter& filter) const;

  // Names, for messages.

  /// "ffn rank 2", and its host if that is not the front end's.
  std::string name_of(const RankSlot& slot) const;
  /// "node7 (10.0.0.7)".
  std::string name_of(HostId host) const;
  /// "attention rank 1 and ffn ranks 0-3, 6".
  std::string name_those(const SlotFilter& filter) const;
  std::string ranks_of(HostId host) const;

 private:
  struct Partition {
    std::int64_t bytes = 0;
    std::int64_t held_bytes = 0;
    std::string instruction_set;  // on a CPU, once deployed
  };

  [[noreturn]] static void refuse(Role role, int vacant);
  int shards() const { return plan_.settings.tensor_parallel_size; }
  RankProcess& transition(protocol::RankId id, RankEvent event);
  void vacate(RankSlot& slot);
  void fill(HostId host, Role role, int ranks);
  void assign_attention_ranks(HostId host, const protocol::Offer& offer);
  int take_shards(HostId host, std::vector<int> wanted, int ranks);
  void assign_ffn_ranks(HostId host, const protocol::Offer& offer);
  void recall(const placement::Placement& placement);
  bool can_fill_gap(const protocol::Offer& offer) const;
  bool fits(const Host& host, int partition) const;
  int choose_partition(const protocol::Offer& offer);
  std::optional<int> add_partition(const Host& host);
  /// Whether it is empty because its experts have yet to come, or have gone.
  bool is_spare(int partition) const;
  void assign_ffn_rank(HostId host, int partition);

  const ClusterPlan& plan_;
  std::map<HostId, Host> hosts_;
  std::vector<RankSlot> slots_;
  placement::Placement placement_;
  placement::Placement held_;  // it has versions of its own
  std::optional<placement::Placement> former_placement_;
  std::vector<Partition> partitions_;
  std::map<std::vector<int>, int> holder_sets_;  // of `placement_`
};

const char* word_for(Role role);

}  // namespace cleave::control

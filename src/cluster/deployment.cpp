#include "cluster/deployment.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "cluster/pulse.hpp"
#include "cluster/secrets.hpp"
#include "exchange/shares.hpp"
#include "ranks/step_runner.hpp"

namespace cleave {
namespace {

using protocol::RankId;

bool uses_ucx(const Seat& first, const Seat& second, const ClusterPlan& plan, const Roster& roster) {
  return first.role != second.role && (plan.transport == TransportChoice::ucx ||
                                       roster.host_of(first).machine != roster.host_of(second).machine);
}

/// What some ranks need of the memory and the cores that they share.
struct Demand {
  std::int64_t free_bytes = 0;
  std::int64_t weight_bytes = 0;
  int cores = 0;
  int attention_ranks = 0;
  int attention_threads = 0;
  int ffn_threads = 0;
};

class Deployer {
 public:
  Deployer(const ClusterPlan& plan, const Roster& roster)
      : plan_(plan), roster_(roster), settings_(plan.settings) {}

  Deployment run() {
    share_experts();
    for (RankId id = 0; id < std::ssize(roster_.seats); ++id) assign(id);
    size_caches();
    settings_.ffn_cores_per_core = ffn_cores_per_core();
    for (protocol::Assignment& assignment : result_.assignments) assignment.settings = settings_;
    return std::move(result_);
  }

 private:
  void share_experts() {
    std::vector<std::int64_t> limits;
    for (RankId id = 0; id < roster_.ffn_ranks; ++id) {
      const std::int64_t limit = roster_.host_of(roster_.seats[id]).expert_memory_bytes;
      limits.push_back(limit > 0 ? limit : plan_.expert_memory_bytes);
    }
    const ExpertBytes& bytes = plan_.weights.of_expert;
    settings_.ffn_shares = shares_within(limits, plan_.shape.layers, bytes, settings_.shared_experts_on_ffn);
    result_.expert_bytes = settings_.placement(plan_.shape.layers).bytes_by_holder(bytes);
    result_.expert_bytes.resize(roster_.ffn_ranks);
  }

  void assign(RankId id) {
    const Seat& seat = roster_.seats[id];
    const Host& host = roster_.host_of(seat);
    const int usual_threads = seat.is_ffn() ? plan_.ffn_threads : plan_.attention_threads;
    const protocol::Assignment& assignment = result_.assignments.emplace_back(protocol::Assignment{
        id, seat.role, seat.index, host.threads > 0 ? host.threads : usual_threads, numa_node(id),
        ucx_ip(seat), Pulse(plan_.rank_timeout_seconds).period_seconds()});

    const int cores = assignment.numa_node
                          ? std::max(host.cores / static_cast<int>(host.numa_nodes.size()), 1)
                          : host.cores;
    for (Demand* demand :
         {&of_host_[seat.host.value_or(kOwnHost)], &of_machine_[host.machine.value_or(kOwnHost)]}) {
      demand->free_bytes = std::max(demand->free_bytes, host.free_memory_bytes);
      demand->weight_bytes +=
          seat.is_ffn() ? result_.expert_bytes[id] : plan_.weights.of_shard[seat.index % roster_.shards];
      demand->cores = std::max(demand->cores, host.cores);
      demand->attention_ranks += seat.is_ffn() ? 0 : 1;
      (seat.is_ffn() ? demand->ffn_threads : demand->attention_threads) +=
          assignment.threads > 0 ? assignment.threads : cores;
    }
  }

  /// A machine's ranks take its nodes in turn. With fewer ranks than nodes, binding would leave some idle.
  std::optional<int> numa_node(RankId id) const {
    const Host& host = roster_.host_of(roster_.seats[id]);
    const auto is_neighbour = [&](const Seat& other) {
      return roster_.host_of(other).machine == host.machine;
    };
    const std::int64_t nodes = std::ssize(host.numa_nodes);
    if (nodes < 2 || std::ranges::count_if(roster_.seats, is_neighbour) < nodes) return std::nullopt;
    return host
        .numa_nodes[std::count_if(roster_.seats.begin(), roster_.seats.begin() + id, is_neighbour) % nodes];
  }

  std::string ucx_ip(const Seat& seat) const {
    const auto peer = std::ranges::find_if(
        roster_.seats, [&](const Seat& other) { return uses_ucx(seat, other, plan_, roster_); });
    if (peer == roster_.seats.end()) return "";
    if (plan_.transport == TransportChoice::shm) {
      throw Error("--transport shm cannot link {} with {}, which is on another machine; use --transport auto",
                  roster_.name_of(seat), roster_.name_of(*peer));
    }
    // A host beside the front end may have joined over loopback, which is no use to other machines.
    const Host& host = roster_.host_of(seat);
    return host.machine == kOwnHost ? roster_.hosts.at(kOwnHost).ip : host.ip;
  }

  /// A host may have a limit of its own, and shares its machine's memory with others.
  void size_caches() {
    std::int64_t least = std::numeric_limits<std::int64_t>::max();
    for (const auto* demands : {&of_host_, &of_machine_}) {
      for (const auto& [host, demand] : *demands) {
        const std::string place = roster_.hosts.size() > 1 ? " on " + roster_.name_of(host) : "";
        const std::int64_t bytes =
            budget_memory(plan_, demand.weight_bytes, demand.attention_ranks, demand.free_bytes, place);
        if (demand.attention_ranks > 0) least = std::min(least, bytes);
      }
    }
    settings_.kv_cache_bytes = least;
  }

  /// 0 if the two roles anywhere take turns on the same cores, as stages then overlap nothing.
  double ffn_cores_per_core() const {
    int attention_cores = 0;
    int ffn_cores = 0;
    for (const auto& [machine, demand] : of_machine_) {
      const bool has_both = demand.attention_threads > 0 && demand.ffn_threads > 0;
      if (has_both && demand.attention_threads + demand.ffn_threads > demand.cores) return 0;
      attention_cores += std::min(demand.attention_threads, demand.cores);
      ffn_cores += std::min(demand.ffn_threads, demand.cores);
    }
    return 1.0 * ffn_cores / std::max(attention_cores, 1);
  }

  const ClusterPlan& plan_;
  const Roster& roster_;
  Settings settings_;
  std::map<HostId, Demand> of_host_;
  std::map<HostId, Demand> of_machine_;
  Deployment result_;
};

protocol::Link link_between(RankId rank, RankId peer, const ClusterPlan& plan, const Roster& roster,
                            std::string_view secret) {
  using enum protocol::Link::Way;
  const Seat& seat = roster.seats[peer];
  const protocol::Whereabouts whereabouts = seat.whereabouts.value_or(protocol::Whereabouts{});
  // Windows go only to lower ranks, so that no two wait for each other.
  protocol::Link link{rank > peer ? give_window : take_window, whereabouts.mailbox};
  if (uses_ucx(roster.seats[rank], seat, plan, roster)) link = {ucx, whereabouts.ucx_address};
  const std::string key = sign(secret, fmt::format("link {} {}", std::min(rank, peer), std::max(rank, peer)));
  std::memcpy(link.key.data(), key.data(), link.key.size());
  link.window_bytes =
      roster.seats[rank].role == seat.role ? peer_window_bytes(plan.shape) : plan.window_bytes;
  return link;
}

}  // namespace

Deployment deploy(const ClusterPlan& plan, const Roster& roster) { return Deployer(plan, roster).run(); }

protocol::Links links_of(RankId rank, const ClusterPlan& plan, const Roster& roster,
                         std::string_view secret) {
  const Seat& seat = roster.seats[rank];
  protocol::Links links;
  for (RankId peer = 0; peer < std::ssize(roster.seats); ++peer) {
    const Seat& other = roster.seats[peer];
    if (other.role != seat.role) {
      links.exchange.push_back(link_between(rank, peer, plan, roster, secret));
    } else if (!seat.is_ffn() && peer != rank && other.index / roster.shards == seat.index / roster.shards) {
      links.shards.push_back(link_between(rank, peer, plan, roster, secret));
    }
  }
  return links;
}

}  // namespace cleave

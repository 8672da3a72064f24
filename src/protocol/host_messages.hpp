#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/host.hpp"
#include "protocol/messages.hpp"
#include "protocol/weight_messages.hpp"

// The messages between the front end and another host's agent, in the order of a join.
namespace cleave::protocol {

/// Raise it with any change to a control message, or to the wire format of the exchange.
constexpr int kVersion = 13;

constexpr double heartbeat_period_seconds(double rank_timeout_seconds) {
  return std::min(rank_timeout_seconds / 8, 1.0);
}

/// What a host needs in order to make its offer.
struct Welcome {
  ModelSource model;  // its config spares a host the download of a wrong model
  std::string revision;
  double rank_timeout_seconds = 0;
  int attention_ranks = 0;  // in the whole cluster
  int ffn_ranks = 0;
  std::vector<Role> roles_on_gpus;
};

/// Those that a host's ranks may use, slowest first, by the names that CLEAVE_ISA takes.
using InstructionSets = std::vector<std::string>;

/// What the front end must know of a host to give it work. A 0 leaves the choice to the front end.
struct HostFacts {
  std::string name;
  std::string ip;            // of its end of the link
  std::string probe_socket;  // the name of a Unix socket, which only its own machine can reach
  InstructionSets instruction_sets;
  int cores = 1;
  std::vector<NumaNode> numa_nodes;
  std::int64_t free_memory_bytes = 0;
  int threads = 0;
  std::int64_t expert_memory_bytes = 0;
  std::vector<GpuFacts> gpus;  // if its ranks need any
  bool has_rdma = false;
};

/// A host asks to join, with ranks of one role.
struct Offer {
  Role role = Role::ffn;
  int ranks = 0;                // 0 is all that are missing
  std::vector<int> partitions;  // that its ranks had before, and may still have loaded
  HostFacts host;
  Fingerprint fingerprint;
  std::optional<int> first_shard;  // of its attention ranks; by default, the first that is vacant
  bool takes_share = false;        // FFN ranks that fill no vacancy take experts from the others, not copies
  /// Partitions whose weights it may have on its disk, and so prefers if they are vacant.
  std::vector<int> cached_partitions;
  /// That of the experts that its ranks still hold, from an earlier front end.
  std::optional<placement::Placement> placement;
};

/// The offer is taken.
struct Admission {
  std::string ranks;            // for the log
  std::vector<int> partitions;  // one for each rank; of an attention rank, its shard
};

/// Finds out which hosts share a machine: the host answers with the first probe socket that it can reach.
struct Probe {
  std::vector<std::string> sockets;
};

struct ProbeResult {
  int index = 0;
};

struct Start {
  Assignment assignment;
};

/// Tells a host to kill a rank.
struct Stop {
  RankId rank = 0;
};

/// An encoded Command for a rank, or a Report from it.
struct Relay {
  RankId rank = 0;
  std::string message;
};

/// The front end's last message: a refusal, a failure, or with no cause, a clean stop.
struct Shutdown {
  std::string cause;
};

/// A host that sends Leaving serves on until its Shutdown. A WeightRequest in place of the Offer opens a
/// connection that is only for weights.
using HostMessage = std::variant<Heartbeat, Welcome, Offer, Admission, Probe, ProbeResult, Start, Stop, Relay,
                                 Leaving, Shutdown, WeightRequest, WeightReply>;

std::string encode(const HostMessage& message);
HostMessage decode_host_message(std::string_view message);

}  // namespace cleave::protocol

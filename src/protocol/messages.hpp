#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/numa.hpp"
#include "engine/activity.hpp"
#include "engine/generation.hpp"
#include "protocol/settings.hpp"
#include "transport/fabric.hpp"
#include "transport/mailbox.hpp"

// The control plane between the front end and a rank. Activations never travel here, but in the exchange.
namespace cleave::protocol {

enum class Role { attention, ffn };
enum class Transport { shm, tls, ucx, nvshmem };

/// A rank's number in the whole cluster: the planned FFN ranks, the attention ranks, and then added FFN
/// ranks.
using RankId = int;
/// Never reused, so that a late message cannot be taken for one about a newer link.
using LinkId = std::uint64_t;

/// A rank's first command: what it is, what it loads, and what it runs on. An FFN rank that outlasts its
/// front end gets another from the next, and answers each with one Loaded.
struct Assignment {
  RankId id = 0;
  Role role = Role::attention;
  int shard = 0;      // of an attention rank, in its tensor-parallel group
  int partition = 0;  // of an FFN rank: its number as a holder in `placement`
  Settings settings;
  placement::Placement placement;
  DeviceConfig device;
  int threads = 1;
  std::vector<NumaNode> numa_nodes;  // with its threads on each as their cores; empty if it is not bound
  bool shares_cores = false;         // it is an attention rank, and takes turns with its machine's FFN ranks
  std::string ucx_ip;                // empty while none of its links is over UCX
  std::optional<transport::FabricMember> fabric;
  /// For each expert partition, the shards of this replica on its machine. All shards get the same, and a
  /// partition that is not listed has none.
  std::vector<std::vector<int>> shards_beside;

  ExpertConfig expert_config() const { return {settings.model, settings.numerics, placement, device}; }
};

/// Tells a rank to listen for UCX at this address, and to send its Endpoints again.
struct Listen {
  std::string ucx_ip;
};

/// Tells a rank to open its end of a link to another. The acceptor opens first. The initiator then sends an
/// empty message, and the link is up when that handshake comes back.
struct Connect {
  LinkId id = 0;
  bool initiates = false;
  Transport transport = Transport::shm;
  Role peer_role = Role::ffn;
  int peer_shard = 0;
  int peer_partition = 0;
  /// The other end's mailbox, UCX address or TLS endpoint. For a TLS acceptor, its own IP.
  std::string address;
  transport::LinkKey key{};
  std::int64_t window_bytes = 0;
  int fabric_peer = 0;  // over NVSHMEM
  /// The peer is an FFN rank beside another shard of this replica, which sends it rows without the network.
  bool is_last_resort = false;
};

struct Disconnect {
  std::optional<LinkId> id;  // none is all
};

/// A rank answers with a Heartbeat at once, and with a Status after its current piece of work.
struct Poll {
  double asked_at = 0;  // on the front end's clock
  bool wants_spans = false;
};

struct Submit {
  RequestId id = 0;
  GenerationRequest request;
  Progress progress;
  std::string model_digest;  // of the ModelIdentity, which no one rank knows
};

struct Cancel {
  RequestId id = 0;
};

/// The answer to LateWeights.
struct WeightsVerdict {
  std::string refusal;  // empty if they may be used
};

/// Experts move. An attention rank routes by this placement from now on. An FFN rank drops the experts that
/// it does not give it, and loads the others while it serves. A later Place supersedes it.
struct Place {
  placement::Placement placement;
};

using Command =
    std::variant<Assignment, Listen, Connect, Disconnect, Poll, Submit, Cancel, WeightsVerdict, Place>;

struct Heartbeat {
  std::int64_t microseconds = 0;  // on the sender's clock; a host returns the front end's
};

/// A rank's first report: how other ranks can reach it.
struct Endpoints {
  int pid = 0;
  std::string mailbox;
  std::string ucx_ip;       // the last that it was asked for
  std::string ucx_address;  // empty if it could not listen there
  std::string fabric_id;
};

/// The size of an attention rank's KV cache.
struct CacheSize {
  int pages = 0;
  std::int64_t page_bytes = 0;  // over all layers
  int state_slots = 0;
  std::int64_t state_bytes = 0;
  int max_model_len = 0;

  std::int64_t bytes() const { return pages * page_bytes + state_slots * state_bytes; }
};

/// A rank has loaded its weights. The front end checks their hashes before it is linked.
struct Loaded {
  std::string device;
  int threads = 0;
  CacheSize cache;
  std::string path;  // of the model, on its host
  std::vector<checkpoint::ShardHashes> weights;
  std::vector<std::string> changed_shards;  // among those, since its host's command started
  std::vector<NumaNode> numa_nodes;         // as it was assigned
};

/// The hashes of an expert that a rank has read since it loaded, to make it resident.
struct LateWeights {
  std::vector<checkpoint::ShardHashes> weights;
};

/// The answer to Place. An attention rank has no rows in flight under an older placement, and an FFN rank
/// holds its experts.
struct Placed {
  int version = 0;
  std::vector<checkpoint::ShardHashes> weights;  // of the experts that it holds, and did not start with
  std::string failure;                           // why it could not load them; it still serves the others
};

struct LinkEvent {
  enum class State { opened, up, broken };

  LinkId id = 0;
  State state = State::broken;
  std::string cause;
  std::string endpoint;  // where an end that has opened can be reached
};

struct Status {
  /// Messages, since the link was opened.
  struct Traffic {
    LinkId id = 0;
    std::int64_t sent = 0;
    std::int64_t received = 0;
  };

  double asked_at = 0;
  std::vector<Traffic> links;
  // Since the last Status.
  Activity activity;
  std::int64_t failovers = 0;
  std::vector<ExpertUse> experts;
  std::vector<Span> spans;
};

/// Sent after each step. It is also sent before a step in which requests begin, and when the rank goes idle,
/// so that the front end knows which requests were running if the rank crashes. During a prefill it carries
/// the prompts' progress.
struct Updates {
  std::vector<std::pair<RequestId, GenerationUpdate>> requests;
  std::vector<RequestId> begun;
  RequestId last_admitted = 0;
  bool ends_step = false;
  bool is_mid_step = false;  // the step that begins or ends passes another, which is still in flight
  bool goes_idle = false;
};

/// What a leader with a disk cache would lose if it were stopped now. It is sent at each change.
struct Unsaved {
  bool has_entries = false;
  bool has_requests = false;  // which may leave more

  bool operator==(const Unsaved&) const = default;
};

/// The sender has had a SIGTERM, and asks to hand over its work.
struct Leaving {};

/// A rank's last report. With no cause it is from the rank's host, which has seen it begin to die.
struct Failure {
  std::string cause;
};

/// From the rank's host, once the process is gone and its memory is free.
struct Ended {
  std::string how;
};

using Report = std::variant<Heartbeat, Endpoints, Loaded, LinkEvent, Status, Updates, Leaving, Failure, Ended,
                            LateWeights, Unsaved, Placed>;

std::string encode(const Command& command);
std::string encode(const Report& report);
// These throw an Error for a malformed message, or for a field that is out of range.
Command decode_command(std::string_view message);
Report decode_report(std::string_view message);

}  // namespace cleave::protocol

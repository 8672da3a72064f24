#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "control/outbox.hpp"
#include "control/timers.hpp"

namespace cleave::control {

/// Keeps a link between every two loaded ranks that need one, and reopens it whenever it breaks or stalls.
class LinkManager {
 public:
  struct Fault {
    protocol::RankId reporter = 0;
    protocol::RankId other = 0;
    std::string cause;
    int in_a_row = 0;
    bool has_been_up = false;
    bool has_never_worked = false;  // and has been tried for --rank-timeout
    protocol::Transport transport = protocol::Transport::shm;
    std::string endpoint;  // where a TLS link listened, or else the reporter's
  };

  /// Link ids and keys are derived from `secret`.
  LinkManager(const ClusterPlan& plan, const Membership& membership, Timers& timers, Outbox& outbox,
              std::string secret);

  bool is_up(const RankSlot& first, const RankSlot& second) const;
  /// The transports of a rank's links with the other role, and with shards on other machines.
  std::vector<std::string> transports_of(const RankSlot& slot) const;
  /// Those that UCX chose for a rank's links, whether or not they work.
  std::vector<std::string> ucx_devices_of(const RankSlot& slot) const;

  /// "the link between ... to carry rows", if one has stalled again since it was reopened. Otherwise empty.
  std::string describe_stall() const;

  void reconcile();
  void handle(const RankSlot& slot, const protocol::LinkEvent& event);
  void handle(const RankSlot& slot, const protocol::Status& status);
  /// Has the peers of a rank that is lost close their ends.
  void forget(const RankSlot& slot);
  std::vector<Fault> take_faults() { return std::exchange(faults_, {}); }

 private:
  using Pair = std::array<protocol::RankId, 2>;  // the initiator, and the acceptor

  /// The message counts that one end last reported.
  struct Side {
    std::int64_t sent = 0;
    std::int64_t received = 0;
    double asked_at = 0;
    std::optional<double> waiting_since;  // for a message that the other end has sent
  };

  struct LinkState {
    enum class Phase { idle, opening, handshaking, up };

    Phase phase = Phase::idle;
    protocol::LinkId id = 0;
    protocol::Transport transport = protocol::Transport::shm;
    std::array<Side, 2> sides;
    std::array<std::string, 2> endpoints;  // as of the last time that each end opened
    double first_tried_at = 0;
    std::optional<double> up_at;  // the last time
    double retry_at = 0;
    int failures = 0;
    double timeout_seconds = 0;
  };

  static Pair pair_of(const RankSlot& first, const RankSlot& second);
  static int end_of(const Pair& pair, protocol::RankId rank) { return rank == pair[0] ? 0 : 1; }
  bool can_be_reached(const RankSlot& slot);
  std::string address_for(const RankSlot& slot, const RankSlot& peer, const LinkState& link,
                          bool initiates) const;
  void connect(const Pair& pair, const LinkState& link, bool initiates);
  /// The link's pair, unless it has been closed, or `slot` is not of it.
  std::optional<Pair> find(protocol::LinkId id, const RankSlot& slot) const;
  void watch(const Pair& pair, LinkState& link);
  void fail(const Pair& pair, protocol::RankId reporter, std::string cause);
  void close(const Pair& pair, LinkState& link);

  const ClusterPlan& plan_;
  const Membership& membership_;
  Timers& timers_;
  Outbox& outbox_;
  std::string secret_;
  protocol::LinkId last_id_ = 0;
  double last_new_link_at_ = 0;
  std::map<Pair, LinkState> links_;
  std::map<protocol::LinkId, Pair> open_;
  std::map<protocol::RankId, std::string> asked_ucx_ips_;  // the last Listen that each rank was sent
  std::vector<Fault> faults_;
};

}  // namespace cleave::control

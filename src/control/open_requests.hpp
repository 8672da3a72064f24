#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "control/quarantine.hpp"
#include "control/replica_router.hpp"
#include "engine/engine.hpp"
#include "protocol/messages.hpp"

namespace cleave::control {

/// The requests in flight. It keeps each one's tokens, so that any replica can resume where another stopped,
/// and it quarantines a request that crashes ranks.
class OpenRequests {
 public:
  using Send = std::function<void(int replica, const protocol::Command&)>;

  struct Delivery {
    std::shared_ptr<const Engine::Listener> listener;
    GenerationUpdate update;
  };

  OpenRequests(int replicas, int vocab_size, Send send)
      : vocab_size_(vocab_size), send_(std::move(send)), router_(replicas), replicas_(replicas) {}

  bool empty() const { return requests_.empty(); }
  int unplaced() const { return static_cast<int>(waiting_.size() + suspects_.size()); }
  bool has_placed() const { return std::ssize(requests_) > unplaced(); }
  std::int64_t replays() const { return replays_; }
  void set_model_digest(std::string digest) { model_digest_ = std::move(digest); }
  ReplicaRouter& router() { return router_; }
  const ReplicaRouter& router() const { return router_; }

  /// Ids rise with time, and requests are placed in their order.
  void open(RequestId id, GenerationRequest request, Engine::Listener listener);
  void close(RequestId id);
  /// Routes the requests that have no replica to those that are available.
  void assign_replicas(const std::function<bool(int)>& is_available);
  /// Throws at the first update that is inconsistent with its request.
  void handle(int index, protocol::Updates updates);
  std::vector<Delivery> take_deliveries() { return std::exchange(deliveries_, {}); }

  /// Takes back a replica's requests, to be placed again.
  void requeue_all(int replica);
  /// The same for a replica that has gone.
  void lose_replica(int replica);

  /// These count the loss of a rank against the requests that may have caused it, and return whether one of
  /// them has been failed for it.
  bool blame_for_attention(int replica, const std::string& rank_name);
  /// A replica in `to_restart` must be stopped from sending the same rows yet again.
  bool blame_for_ffn(protocol::RankId rank, const std::string& rank_name, std::vector<int>& to_restart);

  /// An outage is time in which no request could advance, and no recovery was under way.
  void record_outage(double seconds) { outage_seconds_ += seconds; }
  /// Fails the requests that have seen `seconds` of outage since their last token.
  void expire(double seconds, const std::function<std::string()>& cause);
  void fail_all(const std::string& cause);

 private:
  /// A request's id on a replica. It gets a new one each time that it is routed, so a late update is
  /// harmless.
  using Ticket = RequestId;

  struct Request {
    std::shared_ptr<const Engine::Listener> listener;
    GenerationRequest request;
    Progress progress;
    std::optional<int> cached_tokens;  // as first reported
    std::optional<int> prefilled_tokens;
    double outage_mark = 0;
    Quarantine quarantine;
    // Of its current replica.
    int replica = kNowhere;
    Ticket ticket = 0;
    bool has_begun = false;
    std::int64_t queued_tokens = 0;

    std::vector<TokenId> tokens() const;
  };

  struct Replica {
    std::map<Ticket, RequestId> requests;
    Ticket last_sent = 0;
    Ticket last_admitted = 0;
    bool is_busy = false;                        // even if only with cancelled requests
    bool has_older_step = false;                 // in flight, which its latest step has passed
    std::map<protocol::RankId, int> ffn_losses;  // since it was last between steps

    bool may_be_busy() const { return is_busy || last_sent > last_admitted; }
  };

  static constexpr int kNowhere = -1;

  void isolate_next_suspect(const std::function<bool(int)>& is_available);
  void send_to(int replica, RequestId id);
  void update_load(Request& request, std::int64_t prompt_tokens);
  void apply_update(RequestId id, GenerationUpdate update);
  void unassign(RequestId id);
  void withdraw(RequestId id);
  void fail(RequestId id, std::string cause, bool is_unavailable);
  std::vector<RequestId> running_on(int index) const;
  bool has_ffn_ranks_to_itself(RequestId id) const;
  bool fail_if_proven(RequestId id, const std::string& rank_name);

  int vocab_size_;
  Send send_;
  std::string model_digest_;
  ReplicaRouter router_;
  std::vector<Replica> replicas_;
  std::map<RequestId, Request> requests_;
  // Requests with no replica. Suspects wait for their turn in isolation.
  std::set<RequestId> waiting_;
  std::set<RequestId> suspects_;
  std::optional<RequestId> isolated_;
  Ticket last_ticket_ = 0;
  double outage_seconds_ = 0;
  std::int64_t replays_ = 0;
  std::vector<Delivery> deliveries_;
};

}  // namespace cleave::control

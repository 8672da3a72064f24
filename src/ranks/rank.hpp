#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "exchange/expert_client.hpp"
#include "models/model.hpp"
#include "protocol/messages.hpp"
#include "ranks/profiler.hpp"
#include "scheduler/turn_size.hpp"
#include "transport/link.hpp"

namespace cleave::ranks {

using checkpoint::Checkpoint;
using models::Architecture;

/// A rank's view of the front end.
class FrontEnd {
 public:
  virtual ~FrontEnd() = default;
  /// Never waits.
  virtual std::optional<protocol::Command> receive() = 0;
  virtual void send(const protocol::Report& report) = 0;
};

/// Opens channels to other ranks. No call waits for one of them. A failure is an Error.
class Network {
 public:
  virtual ~Network() = default;
  virtual void listen(const std::string& ucx_ip) = 0;
  virtual protocol::Endpoints endpoints() const = 0;
  virtual std::shared_ptr<transport::Channel> open(const protocol::Connect& link_info) = 0;
};

struct RankIo {
  FrontEnd& front_end;
  Network& network;
  /// In seconds. It only shares the time between streams and prompts.
  std::function<double()> clock = [] { return 1e-6 * static_cast<double>(clock_microseconds()); };
  /// For another thread, to have `step` called soon.
  std::function<void()> wake = [] {};
};

inline scheduler::TurnSize turn_size_of(const models::ModelShape& shape, int shards, const Device& device) {
  return {shape.layers, shape.attention_parameters, shape.costs.scans, shards, device.block_rows()};
}

/// The base of all ranks: it opens and closes links as the front end says, reports those that break, and
/// answers polls. A rank never waits, and is given its clock, so a test can run a whole cluster in one
/// thread.
class Rank {
 public:
  virtual ~Rank() = default;

  /// Does some work, or returns false if there is none until a command or a message arrives, or until
  /// `wake_at`.
  bool step();
  /// Call it once, before the first step.
  virtual void report_loaded(const protocol::Loaded& loaded) { front_end().send(loaded); }
  virtual std::optional<double> wake_at() const { return std::nullopt; }
  double now() const { return io_.clock(); }
  const transport::Channels& channels() const { return channels_; }
  /// Only an attention rank has a cache.
  virtual protocol::CacheSize cache_size() const { return {}; }
  virtual bool is_mid_step() const { return false; }
  /// Those of an attention rank, which may be swapped between steps.
  virtual exchange::ResidentExperts* residents() { return nullptr; }
  /// An attention rank's side of the exchange.
  virtual exchange::ExpertClient* expert_client() { return nullptr; }

 protected:
  Rank(RankIo io, Device& device, const std::vector<placement::ExpertLayer>& layers,
       const placement::Placement& placement)
      : io_(std::move(io)),
        link_device_(device),
        hash_routed_layers_(placement::layers_routed_by_token(layers)) {
    placement.check_covers(layers);
  }

  FrontEnd& front_end() const { return io_.front_end; }
  RankProfiler& profiler() { return profiler_; }

 private:
  struct LinkEnd {
    protocol::Connect link_info;
    std::shared_ptr<transport::Link> link;
    bool is_up = false;
    std::int64_t reported_sent_bytes = 0;
    std::int64_t reported_received_bytes = 0;
  };

  /// The role's own part of `step`. It takes all that has arrived on its links.
  virtual bool work() = 0;
  /// Hands over a link that has come up. The role must release it once it is lost.
  virtual void attach(const protocol::Connect& link_info, std::shared_ptr<transport::Link> link) = 0;
  /// A command for the role itself, such as a Submit.
  virtual void enqueue(protocol::Command command);
  virtual void report_metrics(protocol::Status& /*status*/) {}

  void handle(protocol::Command command);
  void listen(const std::string& ucx_ip) const;
  void connect(const protocol::Connect& link_info);
  void handshake(LinkEnd& end);
  bool drop_lost_links();
  void report_broken(protocol::LinkId id, std::string cause);
  void answer(const protocol::Poll& poll);

  RankIo io_;
  Device& link_device_;  // which reads and writes the links' slots
  std::set<int> hash_routed_layers_;
  RankProfiler profiler_;
  std::map<protocol::LinkId, LinkEnd> ends_;
  transport::Channels channels_;  // those of `ends_`
  std::optional<protocol::Poll> poll_;
  std::optional<int> adopted_version_;  // of a placement, until the rows sent under the last are answered
};

}  // namespace cleave::ranks

#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "exchange/resident_experts.hpp"
#include "protocol/messages.hpp"
#include "ranks/profiler.hpp"
#include "tensor/device.hpp"
#include "transport/link.hpp"

namespace cleave::ranks {

/// A rank's view of the front end.
class FrontEnd {
 public:
  virtual ~FrontEnd() = default;
  /// Never waits.
  virtual std::optional<protocol::Command> receive() = 0;
  virtual void send(const protocol::Report& report) = 0;
};

/// A rank's way to other ranks. No call waits for one of them. A failure is an Error.
class Network {
 public:
  virtual ~Network() = default;
  virtual void listen(const std::string& ucx_ip) = 0;
  virtual protocol::Endpoints endpoints() const = 0;
  virtual std::shared_ptr<transport::Channel> open(const protocol::Connect& order) = 0;
};

struct RankIo {
  FrontEnd& front_end;
  Network& network;
};

/// What all ranks do: open and close links as the front end says, report those that break, and answer its
/// polls. A rank never waits and has no timeouts, so a test can run a whole cluster in one thread.
class Rank {
 public:
  virtual ~Rank() = default;

  /// Does some work, or returns false if there is none until a command or a channel brings news.
  bool step();
  const transport::Channels& channels() const { return channels_; }
  /// Only an attention rank has a cache.
  virtual protocol::CacheSize cache_size() const { return {}; }
  virtual bool is_mid_step() const { return false; }
  /// Those of an attention rank, which may be swapped between steps.
  virtual exchange::ResidentExperts* residents() { return nullptr; }

 protected:
  Rank(RankIo io, Device& device, const std::vector<placement::ExpertLayer>& layers)
      : io_(io), link_device_(device), secret_layers_(placement::layers_routed_by_token(layers)) {}

  FrontEnd& front_end() const { return io_.front_end; }
  RankProfiler& profiler() { return profiler_; }

 private:
  struct End {
    protocol::Connect order;
    std::shared_ptr<transport::Link> link;
    bool is_proven = false;
    std::int64_t described_sent_bytes = 0;
    std::int64_t described_received_bytes = 0;
  };

  /// Like `step`. It takes all that has arrived on its links.
  virtual bool work() = 0;
  /// It is to let go of the link once that is lost.
  virtual void attach(const protocol::Connect& order, std::shared_ptr<transport::Link> link) = 0;
  /// A Submit or a Cancel.
  virtual void take(protocol::Command command);
  virtual void describe(protocol::Status& /*status*/) {}

  void obey(protocol::Command command);
  void listen(const std::string& ucx_ip) const;
  void connect(const protocol::Connect& order);
  void prove(End& end);
  bool drop_lost_links();
  void report_broken(protocol::LinkId id, std::string cause);
  void answer(const protocol::Poll& poll);

  RankIo io_;
  Device& link_device_;  // which reads and writes the links' slots
  std::set<int> secret_layers_;
  RankProfiler profiler_;
  std::map<protocol::LinkId, End> ends_;
  transport::Channels channels_;  // those of `ends_`
  std::optional<protocol::Poll> poll_;
};

}  // namespace cleave::ranks

#pragma once

#include <optional>

#include "ranks/protocol.hpp"
#include "transport/channel.hpp"

namespace cleave {

/// A rank's view of the front end.
class FrontEnd {
 public:
  virtual ~FrontEnd() = default;
  /// Never waits.
  virtual std::optional<protocol::Command> receive() = 0;
  virtual void send(const protocol::Report& report) = 0;
};

/// A rank never waits and has no clock, so a test can run a whole cluster in one thread.
class Rank {
 public:
  virtual ~Rank() = default;
  /// Does some work, or returns false if there is none until a command or a channel brings news.
  virtual bool step() = 0;
  virtual const Channels& channels() const = 0;
  /// Only an attention rank has a cache.
  virtual protocol::CacheSize cache_size() const { return {}; }
};

}  // namespace cleave

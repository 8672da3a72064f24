#pragma once

#include <map>

#include "protocol/host_messages.hpp"

namespace cleave::host {

/// Logs when a joined host's ranks load, fail and exit, from the messages that its agent relays.
class RankLog {
 public:
  void note_command(const protocol::HostMessage& message);
  void note_report(const protocol::Relay& relay);

 private:
  /// Whichever came first: the front end also stops a rank that has died.
  enum class End { none, died, stopped };
  struct RankState {
    int pid = 0;
    End end = End::none;
  };

  std::map<protocol::RankId, RankState> ranks_;
};

}  // namespace cleave::host

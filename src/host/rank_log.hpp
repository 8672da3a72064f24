#pragma once

#include <map>

#include "protocol/host_messages.hpp"

namespace cleave::host {

/// Logs the lives of a joined host's ranks, from the messages that pass between them and the front end.
class RankLog {
 public:
  void note_order(const protocol::HostMessage& message);
  void note_report(const protocol::Relay& relay);

 private:
  /// Whichever came first: the front end also stops a rank that has died.
  enum class End { none, died, stopped };
  struct Entry {
    int pid = 0;
    End end = End::none;
  };

  static void note(const protocol::Report& report, Entry& rank);

  std::map<protocol::RankId, Entry> ranks_;
};

}  // namespace cleave::host

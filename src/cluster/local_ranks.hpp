#pragma once

#include <map>
#include <vector>

#include "cluster/child_process.hpp"
#include "ranks/host_protocol.hpp"
#include "transport/message_link.hpp"

namespace cleave {

/// The processes of the ranks that one command has started. They die with the thread that started them. No
/// call waits for a rank, which may be stopped.
class LocalRanks {
 public:
  void start(const protocol::Assignment& assignment);
  void send(const protocol::Relay& command);
  /// What they have reported, by rank. The end of a process is reported as its Failure.
  std::vector<protocol::Relay> receive();
  void add_watches(std::vector<pollfd>& watched) const;
  /// Returns when they are gone.
  void end_all() { ranks_.clear(); }

 private:
  struct Process {
    Process(FileDescriptor our_socket, int its_socket);

    MessageLink link;
    ChildProcess child;
  };

  std::map<protocol::RankId, Process> ranks_;
};

}  // namespace cleave

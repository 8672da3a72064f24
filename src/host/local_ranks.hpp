#pragma once

#include <list>
#include <optional>
#include <vector>

#include "host/child_process.hpp"
#include "host/death_watch.hpp"
#include "protocol/host_messages.hpp"
#include "transport/message_link.hpp"

namespace cleave::host {

/// This host's rank processes. They die with the thread that started them (PR_SET_PDEATHSIG). Only `kill_all`
/// waits for a rank, as one may be stopped or slow to die.
class LocalRanks {
 public:
  /// Handles Start, Stop and Relay, and ignores other messages.
  void handle(const protocol::HostMessage& message);
  /// The ranks' new reports. A process's death is reported as a Failure and then as Ended.
  std::vector<protocol::Relay> receive();
  /// Whether reports are queued, which a poll would not show.
  bool has_reports() const { return !reports_.empty(); }
  void add_watches(std::vector<pollfd>& watched) const;

  /// For when the front end is lost. FFN ranks become standby processes, which drop their links and keep
  /// their weights for a later Start of the same model. The other ranks are killed.
  void put_on_standby();
  /// The last that the standby processes were sent.
  std::optional<placement::Placement> standby_placement() const;
  /// Kills the standby processes, except one for each expert partition in `partitions`: its own if
  /// there is one, or else any that can load the difference.
  void keep_only(std::vector<int> partitions);
  /// Returns when they are gone.
  void kill_all();

 private:
  struct Process {
    Process(protocol::Assignment initial, FileDescriptor parent_socket, int child_socket);

    void kill();

    protocol::Assignment assignment;
    transport::MessageLink link;
    DeathWatch death_watch;
    ChildProcess child;
    bool is_assigned = true;  // the front end knows it by `assignment.id`
    bool is_dying = false;
    std::optional<protocol::Endpoints> endpoints;  // replayed to a new front end that reuses the process
    int unanswered_assignments = 1;

    bool is_standby() const { return !is_assigned && !is_dying; }
  };

  void start(const protocol::Assignment& assignment);
  bool reuse_standby(const protocol::Assignment& assignment);
  Process* find(protocol::RankId rank);
  static void relay(Process& process, const std::string& message);
  static bool inspect_report(Process& process, std::string_view message);
  void report(const Process& process, std::string message);

  std::list<Process> processes_;
  std::vector<protocol::Relay> reports_;
};

}  // namespace cleave::host

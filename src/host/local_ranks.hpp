#pragma once

#include <list>
#include <optional>
#include <vector>

#include "host/child_process.hpp"
#include "host/death_watch.hpp"
#include "protocol/host_messages.hpp"
#include "transport/message_link.hpp"

namespace cleave::host {

/// The processes of the ranks that one command has started. They die with the thread that started them. No
/// call but `end_all` waits for a rank, which may be stopped, or slow to die.
class LocalRanks {
 public:
  /// Heeds Start, Stop and Relay.
  void obey(const protocol::HostMessage& message);
  /// What they have reported, by rank. The end of a process is reported as a Failure and then as Ended.
  std::vector<protocol::Relay> receive();
  /// There are some that no descriptor will announce.
  bool has_reports() const { return !reports_.empty(); }
  void add_watches(std::vector<pollfd>& watched) const;

  /// The front end has gone. FFN ranks drop their links and keep their weights, for a later Start that wants
  /// the same ones; the others end.
  void set_aside();
  /// Ends the ranks that were set aside, but for one for each of `parts`.
  void keep_only(std::vector<int> parts);
  /// Returns when they are gone.
  void end_all();

 private:
  struct Process {
    Process(protocol::Assignment its_assignment, FileDescriptor our_socket, int its_socket);

    void kill();

    protocol::Assignment assignment;
    transport::MessageLink link;
    DeathWatch death_watch;
    ChildProcess child;
    bool is_assigned = true;  // the front end knows it by `assignment.id`
    bool is_doomed = false;
    // What a new front end must hear again.
    std::optional<protocol::Endpoints> endpoints;
    std::optional<protocol::Loaded> loaded;

    bool is_spare() const { return !is_assigned && !is_doomed; }
  };

  void start(const protocol::Assignment& assignment);
  bool reuse_spare(const protocol::Assignment& assignment);
  Process* find(protocol::RankId rank);
  static void overhear(Process& process, std::string_view message);
  void report(const Process& process, std::string message);

  std::list<Process> processes_;
  std::vector<protocol::Relay> reports_;
};

}  // namespace cleave::host

#pragma once

#include <span>
#include <string>
#include <vector>

namespace cleave::host {

/// Puts a status from wait() into words: "exited with status 1".
std::string describe_ending(int status);

/// Another copy of this program, which does not outlive its owner.
class ChildProcess {
 public:
  /// The child keeps the `inherited` descriptors under the same numbers. It starts with SIGINT and SIGTERM
  /// blocked, as they often go to every process at once: its owner decides when it ends.
  ChildProcess(const std::vector<std::string>& arguments, std::span<const int> inherited);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() { end(); }

  int pid() const { return pid_; }
  /// Does not wait for it to be gone, which can take seconds.
  void kill() const;
  /// Kills the child if it still runs, and says how it ended.
  std::string end();
  /// The same for a child whose descriptors have closed. It waits only for a moment.
  std::string collect();

 private:
  int pid_ = 0;
  std::string ending_;
};

}  // namespace cleave::host

#pragma once

#include <span>
#include <string>
#include <vector>

namespace cleave::host {

/// Describes a status from wait(): "exited with status 1".
std::string describe_exit_status(int status);

/// A child that runs this same program. The destructor kills it and waits for it.
class ChildProcess {
 public:
  /// The child keeps the `inherited` descriptors under the same numbers. It starts with SIGINT and SIGTERM
  /// blocked, as they often go to every process at once: its owner decides when it ends.
  ChildProcess(const std::vector<std::string>& arguments, std::span<const int> inherited);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  int pid() const { return pid_; }
  /// Sends SIGKILL, and does not wait for the exit, which can take seconds.
  void kill() const;
  /// Reaps a child whose descriptors have closed, and describes its exit. Waits only briefly. Call it once.
  std::string reap();

 private:
  int pid_ = 0;
  bool is_reaped_ = false;  // the pid may then belong to another process
};

}  // namespace cleave::host

#pragma once

#include <span>
#include <string>
#include <vector>

namespace cleave {

/// Another copy of this program, which does not outlive its owner.
class ChildProcess {
 public:
  /// The child keeps the `inherited` descriptors under the same numbers. It ignores Ctrl-C, which a terminal
  /// sends to every process at once: its owner decides when it ends.
  ChildProcess(const std::vector<std::string>& arguments, std::span<const int> inherited);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() { end(); }

  int pid() const { return pid_; }
  /// Kills the child if it still runs, and says how it ended: "exited with status 1".
  std::string end();

 private:
  int pid_ = 0;
  std::string ending_;
};

}  // namespace cleave

#pragma once

#include <functional>
#include <thread>

#include "base/wakeup.hpp"

namespace cleave::cli {

/// Takes over SIGINT and SIGTERM, and hands each to `on_signal` on a thread of its own. Create it before
/// any other thread, as threads inherit the blocked signals.
class InterruptWatcher {
 public:
  /// `takes_hangup` adds SIGHUP, unless that is ignored, as under nohup.
  explicit InterruptWatcher(std::function<void(int signal, bool is_first)> on_signal,
                            bool takes_hangup = false);
  ~InterruptWatcher();

 private:
  FileDescriptor signals_;
  Wakeup stopping_;
  std::thread thread_;
};

/// Ends the process with `signal` as if it had not been caught, so that a calling shell script stops too.
[[noreturn]] void die_of(int signal);

}  // namespace cleave::cli

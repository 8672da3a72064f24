#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "transport/fabric.hpp"

namespace cleave::cuda {

/// This process's membership of NVSHMEM, of which it can have one. It is never given up: that would wait for
/// all members, and ranks end by being killed.
class NvshmemGroup {
 public:
  /// For the first member, which the others then call on.
  static std::string make_id();

  /// On the calling thread's GPU. Returns once all members have joined.
  NvshmemGroup(const std::string& id, int member, int members, transport::Fabric::OnExit on_exit = {});

  /// All calls to NVSHMEM go through this, as it takes them from one thread at a time, and most report a
  /// failure only by ending the process. `action` completes "cannot".
  void call(const char* action, const std::function<void()>& calls);

 private:
  transport::Fabric::OnExit on_exit_;
  std::mutex mutex_;
};

}  // namespace cleave::cuda

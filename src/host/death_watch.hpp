#pragma once

#include <memory>

#include "base/file_descriptor.hpp"

namespace cleave::host {

/// Detects a child's death early, through a robust mutex that the child holds. The kernel releases that mutex
/// first, and closes the child's sockets only after freeing its memory, which for a rank can take seconds.
class DeathWatch {
 public:
  DeathWatch();
  DeathWatch(const DeathWatch&) = delete;
  DeathWatch& operator=(const DeathWatch&) = delete;
  ~DeathWatch();

  /// The shared memory that holds the mutex. The child inherits it, and passes it to `lock_in_child`.
  int mutex_file() const { return mutex_file_.number(); }
  /// Call it on the child's longest-lived thread, as that thread's exit counts as the death.
  static void lock_in_child(const FileDescriptor& mutex_file);

  /// Starts the waiting thread. Call it once the child holds the mutex. Later calls do nothing.
  void start();
  /// Readable from the death until `take_death`.
  int descriptor() const;
  /// Returns true exactly once, after the death.
  bool take_death();

 private:
  struct State;

  FileDescriptor mutex_file_;
  std::shared_ptr<State> state_;
  bool needs_thread_ = false;
  bool is_reported_ = false;
};

}  // namespace cleave::host

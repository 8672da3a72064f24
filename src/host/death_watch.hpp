#pragma once

#include <memory>

#include "base/file_descriptor.hpp"

namespace cleave::host {

/// Learns of a child's death as it begins. The system closes a process's sockets only after it has freed its
/// memory, which for a rank's weights can take seconds; but it releases a robust mutex first.
class DeathWatch {
 public:
  DeathWatch();
  DeathWatch(const DeathWatch&) = delete;
  DeathWatch& operator=(const DeathWatch&) = delete;
  ~DeathWatch();

  /// For the child to inherit, and to pass to `submit`.
  int token() const { return token_.number(); }
  /// In the child, on the thread that lives longest.
  static void submit(const FileDescriptor& token);

  /// Call it once the child has submitted. Later calls do nothing.
  void begin();
  /// Readable from the death until `take_death`.
  int descriptor() const;
  /// True once.
  bool take_death();

 private:
  struct Vigil;

  FileDescriptor token_;
  std::shared_ptr<Vigil> vigil_;
  bool has_begun_ = false;
  bool has_told_ = false;
};

}  // namespace cleave::host

#pragma once

#include <sys/eventfd.h>

#include "base/error.hpp"
#include "base/file_descriptor.hpp"

namespace cleave::inline base {

/// A descriptor that one thread makes readable, to end another thread's poll.
class Wakeup {
 public:
  Wakeup() : event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!event_.is_open()) throw Error("cannot make an event descriptor: {}", errno_text());
  }

  int descriptor() const { return event_.number(); }
  void signal() const { ::eventfd_write(descriptor(), 1); }
  void clear() const {
    eventfd_t count = 0;
    ::eventfd_read(descriptor(), &count);
  }

 private:
  FileDescriptor event_;
};

}  // namespace cleave::inline base

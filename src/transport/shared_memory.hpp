#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "base/file_descriptor.hpp"
#include "base/mapping.hpp"
#include "transport/channel.hpp"

namespace cleave::transport {

/// A window is the shared memory of one link. This is what a process needs to open its end of one.
struct WindowEnd {
  FileDescriptor memory;
  FileDescriptor doorbell;  // a socket: it wakes a sleeping peer, and closes when a process dies
  int side = 0;             // 0 or 1
};

/// The size of each slot in a window of `window_bytes`.
std::int64_t slot_bytes_in(std::int64_t window_bytes);
std::int64_t window_bytes_for(std::int64_t slot_bytes);

/// Makes both ends. The memory is a memfd, so it is freed however its last user exits, and takes no room in
/// /dev/shm. Its pages cost nothing until they are used.
std::pair<WindowEnd, WindowEnd> make_window(std::int64_t window_bytes);

/// Whether a peer's window has this size and is sealed. Memory that shrank would crash us with SIGBUS.
bool is_window_of(const WindowEnd& end, std::int64_t window_bytes);

/// Maps the window, unless `memory` is a mapping of it already. ThreadSanitizer knows memory by its address,
/// so it can check two ends in one process only if they share a mapping.
std::unique_ptr<Channel> open_window(WindowEnd end, Mapping memory = nullptr);

}  // namespace cleave::transport

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "transport/shared_memory.hpp"

namespace cleave {

/// The secret that only the two ends of a link are told.
using LinkKey = std::array<std::uint8_t, 16>;

/// Where a process is handed ends of windows. It is an abstract Unix socket, so it leaves no file behind, and
/// can be reached from just those processes that share this one's kernel and network namespace.
class Mailbox {
 public:
  struct Parcel {
    LinkKey key{};
    WindowEnd end;
  };

  /// `name` must be unique among all hosts.
  explicit Mailbox(std::string name);

  const std::string& name() const { return name_; }
  /// Waits for the next datagram. Anyone may send one, so check the key; what is no parcel gives nothing.
  std::optional<Parcel> collect();

  static bool can_reach(const std::string& name);
  /// Sends side 1 of a window. Waits while the mailbox is full.
  static void post(const std::string& name, const Parcel& parcel);

 private:
  std::string name_;
  FileDescriptor socket_;
};

}  // namespace cleave

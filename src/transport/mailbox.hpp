#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>

#include "transport/shared_memory.hpp"

namespace cleave::transport {

/// The socket on which a process receives the descriptors of shared-memory windows (SCM_RIGHTS). It is an
/// abstract Unix socket, so it leaves no file, and only processes in the same network namespace can reach it.
class Mailbox {
 public:
  /// `name` must be unique among all hosts.
  explicit Mailbox(std::string name);

  const std::string& name() const { return name_; }
  /// The window that was posted with this key, if one has been. Never waits.
  std::optional<WindowEnd> collect(const LinkKey& key);

  static bool can_reach(const std::string& name);
  /// Sends side 1 of a window. Never waits, even if the owner is stopped.
  static void post(const std::string& name, const LinkKey& key, const WindowEnd& end);

 private:
  void receive_packets();

  std::string name_;
  FileDescriptor socket_;
  std::deque<FileDescriptor> senders_;  // accepted connections whose packet has not arrived
  std::map<LinkKey, WindowEnd> windows_;
};

}  // namespace cleave::transport

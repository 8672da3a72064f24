#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <thread>

#include "base/wakeup.hpp"
#include "ranks/rank.hpp"
#include "transport/message_link.hpp"

namespace cleave {

/// A rank process's link to the front end. A thread of its own reads commands and sends heartbeats, so
/// neither waits for a long computation; it ends the process as soon as the front end is gone.
class FrontEndLink final : public FrontEnd {
 public:
  /// Waits for the rank's assignment.
  explicit FrontEndLink(FileDescriptor socket);
  ~FrontEndLink() override;

  const protocol::Assignment& assignment() const { return assignment_; }
  std::optional<protocol::Command> receive() override;
  void send(const protocol::Report& report) override { link_.send(protocol::encode(report)); }

  /// Sleeps until a command comes or a channel has news, for a bounded time.
  void wait(const Channels& channels);

 private:
  void listen();

  MessageLink link_;
  protocol::Assignment assignment_;
  std::mutex mutex_;
  std::deque<std::string> inbox_;
  NewsWaiter waiter_;
  Wakeup inbox_filled_;
  Wakeup stopping_;
  std::thread listener_;
};

}  // namespace cleave

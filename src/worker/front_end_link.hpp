#pragma once

#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "base/wakeup.hpp"
#include "ranks/rank.hpp"
#include "transport/message_link.hpp"

namespace cleave::worker {

/// A rank process's link to the front end, through its parent. A reader thread queues commands, answers polls
/// with heartbeats and reports a SIGTERM, so none of these waits for a long computation. That thread also
/// exits the process as soon as the parent is gone.
class FrontEndLink final : public ranks::FrontEnd {
 public:
  /// Waits for the rank's assignment.
  explicit FrontEndLink(FileDescriptor socket);
  ~FrontEndLink() override;

  protocol::Assignment take_assignment() { return std::move(assignment_); }
  /// The front end's answer to LateWeights, which `receive` does not return.
  std::optional<protocol::WeightsVerdict> take_verdict();
  std::optional<protocol::Command> receive() override;
  void send(const protocol::Report& report) override { link_.send(protocol::encode(report)); }

  /// Sleeps until a command comes or one of the rank's channels has an event, and no longer than it asks.
  void wait(const ranks::Rank& rank);
  /// Ends that sleep, from any thread.
  void wake() const { inbox_filled_.signal(); }

 private:
  void run_reader();
  void on_command(protocol::Command command);

  transport::MessageLink link_;
  protocol::Assignment assignment_;
  std::mutex mutex_;
  std::deque<protocol::Command> inbox_;
  std::optional<protocol::WeightsVerdict> verdict_;
  bool is_serving_ = false;  // the rank has loaded, and looks at its inbox
  transport::ChannelWaiter waiter_;
  Wakeup inbox_filled_;
  Wakeup stopping_;
  std::thread reader_;
};

}  // namespace cleave::worker

// What takes a process of its own: a peer that is killed, and the loading of UCX.

#include <csignal>
#include <cstdlib>
#include <thread>

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "transport/links.hpp"
#include "transport/message_link.hpp"
#include "transport/socket_pair.hpp"

namespace cleave::transport {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t kHuge = 128 << 20;
constexpr std::byte kLastByte{7};

std::string await_message(MessageLink& link) {
  while (true) {
    if (const auto message = link.receive()) return *message;
    pollfd watched{link.descriptor(), POLLIN, 0};
    ::poll(&watched, 1, -1);
  }
}

/// On a loaded machine, all of the answer may have come before the kill.
bool holds_no_part_of_a_message(Channel& channel) {
  const auto arrival = channel.receive();
  return !arrival || (std::ssize(arrival->bytes) == kHuge && arrival->bytes.back() == kLastByte);
}

/// Another process, which connects to ours and answers each message with a full slot. It is forked before
/// our network is made, as UCX's threads would not survive the fork.
class UcxPeer : public testing::Test {
 protected:
  UcxPeer() {
    auto [ours, theirs] = make_socket_pair();
    pid_ = ::fork();
    MessageLink control(std::move(pid_ == 0 ? theirs : ours));
    network_ = std::make_unique<UcxNetwork>(kLoopback);
    control.send(network_->address());
    peer_address_ = await_message(control);
    if (pid_ == 0) serve(control);
    await_message(control);
  }

  ~UcxPeer() override { kill_peer(); }

  std::shared_ptr<Channel> connect() {
    return network_->connect(peer_address_, {1}, window_bytes_for(kHuge));
  }

  void stop_peer() const {
    ::kill(pid_, SIGSTOP);
    ::waitpid(pid_, nullptr, WUNTRACED);
  }

  void resume_peer() const { ::kill(pid_, SIGCONT); }

  /// Once our channels are gone, this closes our sockets.
  void leave() { network_.reset(); }

  int await_peers_exit() {
    int status = -1;
    ::waitpid(std::exchange(pid_, 0), &status, 0);
    return status;
  }

  void kill_peer() {
    if (pid_ <= 0) return;
    ::kill(pid_, SIGKILL);
    ::waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

 private:
  [[noreturn]] void serve(MessageLink& control) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    const auto channel = connect();
    control.send("connected");
    for (; !channel->is_lost(); wait_for_event({channel})) {
      while (const auto arrival = channel->receive()) {
        channel->outbox(arrival->slot).back() = kLastByte;
        channel->publish(arrival->slot, kHuge);
      }
    }
    std::_Exit(EXIT_SUCCESS);
  }

  pid_t pid_ = 0;
  std::unique_ptr<UcxNetwork> network_;
  std::string peer_address_;
};

TEST_F(UcxPeer, IsLostWhenKilledBeforeWeConnect) {
  kill_peer();
  const auto channel = connect();
  await_loss(channel);
  EXPECT_FALSE(channel->has_arrival());
}

TEST_F(UcxPeer, IsLostWhenKilledBeforeAnyMessage) {
  const auto channel = connect();
  ChannelWaiter().wait({channel}, -1, 50ms);
  EXPECT_FALSE(channel->is_lost());
  kill_peer();
  await_loss(channel);
  channel->publish(0, 1);
  EXPECT_FALSE(channel->has_arrival());
}

TEST_F(UcxPeer, IsLostWhenKilledInTheMiddleOfOurMessage) {
  const auto channel = connect();
  channel->publish(0, kHuge);
  std::this_thread::sleep_for(20ms);
  kill_peer();
  await_loss(channel);
  EXPECT_TRUE(holds_no_part_of_a_message(*channel));
}

TEST_F(UcxPeer, IsLostWhenKilledInTheMiddleOfItsMessage) {
  const auto channel = connect();
  channel->publish(0, 1);
  // The inbox follows the outboxes.
  std::byte* const inbox = channel->outbox(0).data() + Channel::kSlots * kHuge;
  for (unsigned char is_touched = 0; is_touched == 0;) ASSERT_EQ(::mincore(inbox, 1, &is_touched), 0);
  kill_peer();
  await_loss(channel);
  EXPECT_TRUE(holds_no_part_of_a_message(*channel));
}

TEST_F(UcxPeer, HoldsNoCallUpWhileItIsStopped) {
  stop_peer();
  const auto channel = connect();
  channel->publish(1, 1 << 20);
  ChannelWaiter().wait({channel}, -1, 20ms);
  EXPECT_FALSE(channel->is_lost());
  resume_peer();
  EXPECT_EQ(await_arrival(channel).slot, 1);
}

// Its request for the first resets the connection, so the next fails before UCX has returned a handle.
TEST_F(UcxPeer, OutlivesUsWhenWeGoBeforeItFetchesOurMessages) {
  auto channel = connect();
  channel->publish(0, 1);
  await_arrival(channel);
  stop_peer();
  for (int slot = 0; slot < Channel::kSlots; ++slot) channel->publish(slot, 1 << 20);
  channel.reset();
  leave();
  resume_peer();
  EXPECT_EQ(await_peers_exit(), 0);
}

bool ucx_is_loaded() { return ::dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

TEST(UcxLibrary, IsLoadedOnDemandAndLeavesSignalsAlone) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // runs it in a fresh process
  const auto hang_up_after_loading = [] {
    std::signal(SIGHUP, SIG_DFL);
    std::signal(SIGSEGV, SIG_DFL);
    if (ucx_is_loaded()) return;
    const UcxNetwork network(kLoopback);
    if (ucx_is_loaded() && std::signal(SIGSEGV, SIG_DFL) == SIG_DFL) std::raise(SIGHUP);
  };
  EXPECT_EXIT(hang_up_after_loading(), testing::KilledBySignal(SIGHUP), "");
}

}  // namespace
}  // namespace cleave::transport
